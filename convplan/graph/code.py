"""Where in Python code a layer was made, and where it was called.

Reading a model only keeps references to the running code. They become lines and columns when a
finding, or an editor, asks for them.
"""

import math
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path, PurePath
from traceback import walk_tb
from types import CodeType, FrameType
from typing import Any, NamedTuple

from convplan.diagnostics import Diagnostic
from convplan.geometry import Dims
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Origin, Value
from convplan.spelling import could_be_slip

_CONVPLAN = Path(__file__).parents[1]
_INSTALLED = ("site-packages", "dist-packages")
_FRAMEWORKS = ("torch", "keras", "tf_keras", "tensorflow", "jax")
EXPRESSION_FILE = "<expression>"
"""What is named as the file of an expression that the caller gives."""
_WITHOUT_FILE = ("<frozen", "<eval_with_key", EXPRESSION_FILE)


@lru_cache(1024)
def is_framework_file(file: str) -> bool:
    """True for Python's, the frameworks' and convplan's own code, whose lines explain nothing."""
    path = PurePath(file)
    if file.startswith(_WITHOUT_FILE) or path.is_relative_to(_CONVPLAN):
        return True
    for folder, package in zip(path.parts, path.parts[1:], strict=False):
        if folder in _INSTALLED:
            return package in _FRAMEWORKS
    return path.is_relative_to(sysconfig.get_path("stdlib"))


@lru_cache(1024)
def is_users_file(file: str) -> bool:
    """True for code that the user can edit: all that is not installed."""
    is_installed = any(folder in _INSTALLED for folder in PurePath(file).parts)
    return not is_installed and not is_framework_file(file)


class Place(NamedTuple):
    """An expression in a file. Lines count from 1; offsets count bytes of UTF-8 from 0."""

    file: str
    line: int
    end_line: int
    offset: int | None = None
    end_offset: int | None = None


class CallStack:
    """The calls that were running at one moment, innermost first."""

    __slots__ = ("_frames", "_places")

    def __init__(
        self, frames: list[tuple[CodeType, int]], places: tuple[Place, ...] | None = None
    ) -> None:
        self._frames = frames  # each function, and the instruction that it was at
        self._places = places

    @classmethod
    def of(cls, frame: FrameType | None, outermost: FrameType | None = None) -> "CallStack":
        """From a running frame outwards, as far as the one that `outermost` has called."""
        frames = []
        while frame is not None and frame is not outermost:
            frames.append((frame.f_code, frame.f_lasti))
            frame = frame.f_back
        return cls(frames)

    @classmethod
    def of_error(cls, error: BaseException) -> "CallStack":
        frames, step = [], error.__traceback__
        while step is not None:
            frames.append((step.tb_frame.f_code, step.tb_lasti))
            step = step.tb_next
        return cls(frames[::-1])

    @property
    def places(self) -> tuple[Place, ...]:
        """Those outside the frameworks, be they in the user's code or in a library."""
        if self._places is None:
            frames = [
                frame for frame in self._frames if not is_framework_file(frame[0].co_filename)
            ]
            if frames and frames[-1][0].co_filename == "<string>":  # as `python -c` starts a run
                frames.pop()
            self._places = tuple(place_in(code, instruction) for code, instruction in frames)
        return self._places

    @property
    def users(self) -> tuple[Place, ...]:
        """Those in the user's own code."""
        return tuple(place for place in self.places if is_users_file(place.file))

    def passes_through(self, code: CodeType) -> bool:
        return any(running is code for running, _ in self._frames)

    def __reduce__(self) -> tuple[Any, ...]:
        return CallStack, ([], self.places)  # code can't be pickled


@lru_cache(256)
def _positions(code: CodeType, file: str) -> list[tuple[int | None, ...]]:
    """Equal code may stand in two files, so the file is part of what is cached."""
    return list(code.co_positions())


def place_in(code: CodeType, instruction: int) -> Place:
    positions = _positions(code, code.co_filename)
    line, end_line, offset, end_offset = positions[max(instruction, 0) // 2]
    line = line or code.co_firstlineno
    return Place(code.co_filename, line, end_line or line, offset, end_offset)


NO_CALLS = CallStack([])


@dataclass(eq=False)
class Part:
    """A module of a PyTorch model, or a layer of a Keras model."""

    path: str  # as `named_modules` has it; "" for the model itself
    class_name: str
    is_stock: bool  # the framework's own code computes it
    parameters: tuple[str, ...]  # of its constructor, in order
    made: CallStack = NO_CALLS  # empty where it was made before convplan was called
    constructor: Place | None = None  # where its class's `__init__` begins
    in_channels: int | None = None  # what a convolution is made for, known even if its call fails
    parent: "Part | None" = None
    holder: str = ""
    """What holds it, if it is not registered: "list", "tuple", "dict", "forward" or "outside"."""


MISFIT = "convplan_misfit"
"""The attribute under which an exception carries a CheckpointMisfit."""


class CheckpointMisfit(NamedTuple):
    """How saved weights differ from those of the model that is to load them."""

    other_sizes: Sequence[tuple[str, Dims, Dims]]  # an array's name, its saved sizes and its own
    missing: Sequence[str] = ()
    unexpected: Sequence[str] = ()
    nested: str = ""  # the key under which the file has the weights, among other things
    last_layer: str = ""
    is_keras: bool = False


class Raised(NamedTuple):
    """An exception that a model's code has raised."""

    kind: str
    text: str
    name: str = ""  # the attribute, variable or keyword that does not exist
    matches: tuple[str, ...] = ()  # those that do, and are spelt much like it
    has_steps_first: bool = False  # so has the framework's layer that was running
    misfit: CheckpointMisfit | None = None
    numbers: tuple[tuple[str, int], ...] = ()  # the whole-number variables where it was raised

    @classmethod
    def of(cls, error: BaseException) -> "Raised":
        name, known = "", []
        if isinstance(error, NameError | AttributeError) and error.__traceback__:
            frame = list(walk_tb(error.__traceback__))[-1][0]
            name = error.name or str(error).rpartition(" ")[2].strip("'")
            if isinstance(error, NameError):
                known = [*frame.f_locals, *frame.f_globals]
                if name in dir(frame.f_locals.get("self")):
                    return cls("NameError", str(error), name, (f"self.{name}",))
            else:
                known = dir(error.obj)
        matches = [one for one in sorted(set(known) - {name}) if could_be_slip(name, one)]
        matches.sort(key=lambda one: one[0] != name[0])  # `nn.Conv2D` is not `nn.conv2d`
        variables = [frame.f_locals for frame, _ in walk_tb(error.__traceback__)][-1:]
        return cls(
            kind=type(error).__name__,
            text=str(error).strip(),
            name=name,
            matches=tuple(matches),
            misfit=getattr(error, MISFIT, None),
            numbers=tuple((k, n) for one in variables for k, n in one.items() if type(n) is int),
        )


class MixedDtypes(NamedTuple):
    """A call gets tensors of two types, and needs them to have one."""

    first: str
    second: str


class RefusalReason(Enum):
    """Other reasons for which a framework refuses a call, and that the linter has advice for."""

    STRIDED_VIEW = auto()  # the values do not lie in the order in which a view reads them
    DECLARED_INPUT = auto()  # a nested Keras model gets another shape than its Input says


@dataclass(eq=False, slots=True)
class CodeOrigin(Origin):
    """The call in a model's code from which a layer comes."""

    stack: CallStack
    operator: str = ""  # the framework's name for the function, such as "cat"
    part: Part | None = None  # the innermost module that was running
    raised: Raised | None = field(default=None, kw_only=True)

    def placed(self, found: Diagnostic, key: str | None) -> Diagnostic:
        """The line of the call. The linter narrows it down, by the key in `location`."""
        found = found._replace(location=(key,) if key else ())
        places = self.stack.users
        if not places and self.part:
            places = self.part.made.users
        if not places:
            return found
        return found._replace(path=places[0].file, line=places[0].line)


def calls_of(node: Node) -> tuple[Place, ...]:
    """The calls in the user's own code that led to a layer, innermost first."""
    if isinstance(node.origin, CodeOrigin):
        return node.origin.stack.users
    return ()


class UnusedWeights(NamedTuple):
    """A registered parameter that no layer read."""

    path: str
    dims: tuple[int, ...]
    part: Part

    @property
    def size(self) -> int:
        return math.prod(self.dims)


class LossCall(NamedTuple):
    """A comparison of an output with a target, which the framework takes."""

    name: str  # as `cross_entropy`, or `sub` for a difference that is written out
    stack: CallStack
    output: Value | None
    output_dims: Dims
    target_dims: Dims
    is_reduced: bool = True


class Trace(NamedTuple):
    """One reading of a model in Python."""

    graph: Graph  # with the framework's operators one by one
    unused: Sequence[UnusedWeights] = ()
    masks: Sequence[str] = ()  # the inputs that were taken to be all ones
    losses: Sequence[LossCall] = ()
    has_samples_first: bool | None = None  # as a script shows it; None without one
