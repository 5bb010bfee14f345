"""Recording where each module or layer is made, while the user's code builds a model."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from types import FrameType
from typing import Any

from convplan.graph.code import NO_CALLS, Place, Stack


class Workshop:
    """The places at which objects were made, and at which Keras layers were first called."""

    def __init__(self) -> None:
        # Each entry keeps its object alive, so that no other one gets its id.
        self._made: dict[int, tuple[object, Stack]] = {}
        self._called: dict[int, tuple[object, Stack]] = {}
        self._patches = ExitStack()
        self._watched: set[str] = set()
        self._outermost: FrameType | None = None
        self._failed: tuple[BaseException, object] | None = None

    def made(self, part: object) -> Stack:
        return self._made.get(id(part), (part, NO_CALLS))[1]

    def called(self, layer: object) -> Stack:
        return self._called.get(id(layer), (layer, NO_CALLS))[1]

    def layer_behind(self, error: BaseException) -> Stack:
        """Where the Keras layer was made whose call has raised this, if any has."""
        return self.made(self._failed[1]) if self._failed and self._failed[0] is error else NO_CALLS

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Record what is made by the code that the `with` statement's body calls."""
        self._outermost = sys._getframe(2)
        try:
            with self._patches:
                self.watch_frameworks()
                yield
        finally:
            self._watched.clear()
            self._outermost = None

    def watch_frameworks(self) -> None:
        """Watch those that are imported by now. Neither has a hook for this, so it wraps them."""
        if "torch.nn" in sys.modules and "torch" not in self._watched:
            self._watched.add("torch")
            module = sys.modules["torch.nn"].Module
            self._watch_constructor(module)
            self._keep_on_the_cpu(module)
        if "keras.layers" in sys.modules and "keras" not in self._watched:
            self._watched.add("keras")
            layer = sys.modules["keras.layers"].Layer
            self._watch_constructor(layer)
            self._watch_calls(layer)

    def _replace(self, owner: type, name: str, method: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        self._patches.callback(setattr, owner, name, original)
        setattr(owner, name, wraps(original)(method))

    def _watch_constructor(self, owner: Any) -> None:
        construct = owner.__init__

        def init(part: object, /, *args: Any, **kwargs: Any) -> None:
            self._note_making(part, sys._getframe(1))
            construct(part, *args, **kwargs)

        self._replace(owner, "__init__", init)

    def _watch_calls(self, owner: Any) -> None:
        run = owner.__call__

        def call(layer: object, /, *args: Any, **kwargs: Any) -> Any:
            if not self.called(layer).users:
                self._called[id(layer)] = layer, Stack.of(sys._getframe(1), self._outermost)
            try:
                return run(layer, *args, **kwargs)
            except Exception as error:
                if self._failed is None or self._failed[0] is not error:
                    self._failed = error, layer  # the innermost one sees it first
                raise

        self._replace(owner, "__call__", call)

    def _keep_on_the_cpu(self, module: Any) -> None:
        """A plan is the same on every device, and this machine may lack the one that is named."""
        move = module.to

        def to(part: object, /, *args: Any, **kwargs: Any) -> Any:
            kwargs.pop("device", None)
            if args and type(args[0]).__name__ in ("str", "int", "device"):
                args = args[1:]
            return move(part, *args, **kwargs)

        self._replace(module, "to", to)
        self._replace(module, "cuda", lambda part, device=None: part)

    def _note_making(self, part: object, caller: FrameType) -> None:
        frame: FrameType | None = caller
        while frame and frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is part:
            frame = frame.f_back  # the constructors of its own classes
        self._made.setdefault(id(part), (part, Stack.of(frame, self._outermost)))


def constructor_of(kind: Any) -> tuple[tuple[str, ...], Place | None]:
    """The names of a class's arguments in order, and where its `__init__` begins."""
    init = kind.__init__
    code = getattr(getattr(init, "__wrapped__", init), "__code__", None)
    if code is None:
        return (), None
    place = Place(code.co_filename, code.co_firstlineno, code.co_firstlineno)
    return code.co_varnames[1 : code.co_argcount], place
