"""What is known of a script's training step, once the script has been followed through it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from convplan.graph.code import CallStack, LossCall, Raised
from convplan.graph.nodes import Node
from convplan.graph.tape import Tape, TapedCall, Training, Variable


class ModelCalled(NamedTuple):
    """A model is about to run. Until the next one does, these weights need no gradient."""

    frozen: frozenset[str]


class NeedsGradient(NamedTuple):
    """The script has asked for a tensor's gradient, or has computed it from these weights."""

    variable: Variable
    weights: tuple[str, ...]


class BackwardCalled(NamedTuple):
    losses: tuple[Variable, ...]
    retains_graph: bool
    stack: CallStack
    values_taken: CallStack | None  # where the script last took a tensor's values out of PyTorch


class MadeAnArray(NamedTuple):
    """PyTorch refuses this for a tensor that needs a gradient."""

    variable: Variable
    stack: CallStack


class GradientsCleared(NamedTuple):
    weights: frozenset[str]


class WeightsUpdated(NamedTuple):
    weights: frozenset[str]
    stack: CallStack


StepEvent = (
    TapedCall | int | ModelCalled | NeedsGradient | BackwardCalled | GradientsCleared
    | WeightsUpdated | MadeAnArray
)  # fmt: skip


class StepWeights(NamedTuple):
    """One parameter of a model that the script calls."""

    layer: str  # its model's name, and the path of its module
    made: CallStack
    is_meant_to_learn: bool  # the user's own, in training mode, and not loaded from a file
    is_newer_than_optimizers: bool


class StepOptimizer(NamedTuple):
    name: str  # of its class
    weights: frozenset[str]
    has_others: bool  # it also holds tensors that belong to no model that was called
    made: CallStack
    has_stepped: bool


class StepFault(NamedTuple):
    """An error that has ended the run."""

    rule: str
    message: str
    help: str | None
    stack: CallStack
    raised: Raised | None = None  # where there is no more to go by than an exception
    use: int | None = None  # the offer whose model has failed
    last_batch: int = 0  # its size, where the fault is in a loader's smaller last batch


class EarlyEnd(NamedTuple):
    doing: str  # reads on from "it"
    stack: CallStack


@dataclass(eq=False)
class ScriptStep:
    nodes: Sequence[Node] = ()
    """The layers of all calls in order. They come first, so that a pickle of this stays flat."""
    events: Sequence[StepEvent] = ()
    dtype: str = "float32"
    training: Training = field(default_factory=Training)
    weights: dict[str, StepWeights] = field(default_factory=dict)
    """By a name that begins with their model's."""
    optimizers: Sequence[StepOptimizer] = ()
    losses: Sequence[LossCall] = ()
    fault: StepFault | None = None
    early_end: EarlyEnd | None = None
    """Set where the run has stopped short of a step that the script has."""
    knows_gradients: bool = True
    """False where the script has backward rules of its own."""
    checked: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """Phrases for the verdict, as `checked` has."""
    main_model: str = ""
    other_bytes: int = 0
    """Of the weights and buffers of all other models."""
    main_tape: Tape | None = None
    """The main model by itself, at the script's own inputs."""

    @property
    def has_backward(self) -> bool:
        return any(isinstance(event, BackwardCalled) for event in self.events)
