"""Changing what the whole process shares, for one thread and for a limited time."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from typing import Any, Self

from convplan.signatures import signature

Wrapper = Callable[..., Any]
"""Is called with the original function, and then with that function's arguments."""

_ONE_THREAD_AT_A_TIME = threading.RLock()


class Patches(ExitStack):
    """Wraps functions until its `with` statement ends. Other threads get the originals.

    Threads take turns, so patches are always undone in the reverse order of their making.
    """

    def __init__(self, every_thread: bool = False) -> None:
        """`every_thread` is for a process that runs nothing but the user's code."""
        super().__init__()
        self._thread = None if every_thread else threading.get_ident()
        self._has_ended = False

    def __enter__(self) -> Self:
        if self._thread is not None:
            self.enter_context(_ONE_THREAD_AT_A_TIME)
        self.callback(setattr, self, "_has_ended", True)
        return self

    def wrap(self, owner: Any, name: str, wrapper: Wrapper) -> None:
        original = getattr(owner, name)

        @wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            # A module that is imported meanwhile may keep this function for good.
            if self._has_ended or self._thread not in (None, threading.get_ident()):
                return original(*args, **kwargs)
            return wrapper(original, *args, **kwargs)

        if name == "__init__":  # Keras asks for its parameters in a way that ignores `wraps`
            vars(patched)["__signature__"] = signature(original)
        own = vars(owner).get(name)
        if own is None:  # it is inherited
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, own)
        if isinstance(own, staticmethod):
            setattr(owner, name, staticmethod(patched))
        else:
            setattr(owner, name, patched)


class _InThisThread:
    """Stands in a filter of warnings, in the place of the pattern for their text."""

    def __init__(self, words: str) -> None:
        self._words = words
        self._thread = threading.get_ident()

    def match(self, text: str) -> bool:
        return threading.get_ident() == self._thread and self._words in text


@contextmanager
def without_warnings(with_words: str = "") -> Iterator[None]:
    """Two threads in `warnings.catch_warnings` can leave each other's filters on for good."""
    filters: Any = warnings.filters
    own = ("ignore", _InThisThread(with_words), Warning, None, 0)
    filters.insert(0, own)
    try:
        yield
    finally:
        with suppress(ValueError):  # the filters were reset meanwhile
            filters.remove(own)
