"""Recording where each module or layer is made, while the user's code builds a model."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from convplan.graph.code import NO_CALLS, CallStack, Place
from convplan.patches import Patches
from convplan.readers.python_source import framework_of

_WRAPPER_FRAMES = 2


class Workshop:
    """The places at which objects were made, and at which Keras layers were first called."""

    def __init__(self) -> None:
        self.outermost: FrameType | None = None
        """The frame that calls the code. What lies beyond it is no part of a place."""
        self.standing_alone: list[Any] = []
        """Those that no other one has made for itself, in order."""
        # Each entry keeps its object alive, so that no other one gets its id.
        self._made: dict[int, tuple[object, CallStack]] = {}
        self._called: dict[int, tuple[object, CallStack]] = {}
        self._failed: tuple[BaseException, object] | None = None

    def made(self, part: object) -> CallStack:
        return self._made.get(id(part), (part, NO_CALLS))[1]

    def called(self, layer: object) -> CallStack:
        return self._called.get(id(layer), (layer, NO_CALLS))[1]

    def all_made(self) -> list[object]:
        return [part for part, _ in self._made.values()]

    def layer_behind(self, error: BaseException) -> CallStack:
        """Where the Keras layer was made whose call has raised this, if any has."""
        return self.made(self._failed[1]) if self._failed and self._failed[0] is error else NO_CALLS

    # Neither framework has a hook for these.

    def watch_torch(self, patches: Patches) -> None:
        patches.wrap(sys.modules["torch.nn"].Module, "__init__", self._construct)

    def watch_keras(self, patches: Patches) -> None:
        layer = sys.modules["keras"].Layer
        patches.wrap(layer, "__init__", self._construct)
        patches.wrap(layer, "__call__", self._call)

    def _construct(
        self, init: Callable[..., None], part: object, /, *args: Any, **kwargs: Any
    ) -> None:
        if id(part) not in self._made:
            frame: FrameType | None = sys._getframe(_WRAPPER_FRAMES)
            while frame and frame.f_code.co_name == "__init__" and owner_of(frame) is part:
                frame = frame.f_back  # the constructors of its own classes
            self._made[id(part)] = part, CallStack.of(frame, self.outermost)
            while frame and (owner_of(frame) is part or not framework_of(owner_of(frame))):
                frame = frame.f_back
            if frame is None:
                self.standing_alone.append(part)
        init(part, *args, **kwargs)

    def _call(self, call: Callable[..., Any], layer: object, /, *args: Any, **kwargs: Any) -> Any:
        if not self.called(layer).users:
            stack = CallStack.of(sys._getframe(_WRAPPER_FRAMES), self.outermost)
            self._called[id(layer)] = layer, stack
        try:
            return call(layer, *args, **kwargs)
        except Exception as error:
            if self._failed is None or self._failed[0] is not error:
                self._failed = error, layer  # the innermost one sees it first
            raise


def owner_of(frame: FrameType) -> object:
    """The object whose method is running there, if any."""
    is_method = frame.f_code.co_varnames[:1] == ("self",)
    return frame.f_locals.get("self") if is_method else None


def constructor_of(kind: Any) -> tuple[tuple[str, ...], Place | None]:
    """The names of a class's arguments in order, and where its `__init__` begins."""
    init = kind.__init__
    code = getattr(getattr(init, "__wrapped__", init), "__code__", None)
    if code is None:
        return (), None
    place = Place(code.co_filename, code.co_firstlineno, code.co_firstlineno)
    return code.co_varnames[1 : code.co_argcount], place
