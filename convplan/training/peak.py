"""A step's memory at its peak, in parts, and through the whole step."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, shape_of
from convplan.graph.tape import Tape, Training
from convplan.training.memory import Books, Moment
from convplan.training.walks import through_layers, through_tape

if TYPE_CHECKING:
    from convplan.graph.steps import ScriptStep

_STATES = {"adam": 2, "momentum": 1, "sgd": 0}
"""Copies of each trained weight that an optimiser has. Adam makes one more while it steps."""
PARTS = ("weights", "gradients", "optimizer_state", "kept_activations", "scratch")


class TrainingMemory(NamedTuple):
    """The bytes of a step once the optimiser has its state. The five parts add up to `peak`."""

    settings: Training
    dtype: str  # the network's
    weights: int  # with the buffers
    gradients: int
    optimizer_state: int
    kept_activations: int  # with the inputs
    scratch: int  # tensors in passing, the activations' gradients, and the kernels' own space
    phase: str  # of the peak: "forward", "backward" or "optimizer"
    layer: str
    kept_by: Mapping[str, int]  # by layer
    moments: Sequence[Moment]
    largest_tensor: int

    @property
    def peak(self) -> int:
        return sum([getattr(self, part) for part in PARTS])

    def to_json(self) -> dict[str, Any]:
        settings = self.settings._asdict() | {"frozen": list(self.settings.frozen)}
        parts = {f"{part}_bytes": getattr(self, part) for part in PARTS}
        return settings | parts | {"peak_phase": self.phase, "peak_layer": self.layer or None}


class TrainingOnDemand:
    """A graph's step, followed when first asked for: it takes as long as all other figures."""

    def __init__(self, graph: Graph, nodes: Sequence[Node], weight_bytes: int) -> None:
        """`nodes` are the graph's layers that have a shape. They must keep their shapes."""
        self._graph = copy(graph)  # with the type and the settings that it has now
        self._nodes = nodes
        self._weight_bytes = weight_bytes

    @cached_property
    def memory(self) -> TrainingMemory | None:
        """None for a graph with errors."""
        if self._graph.errors:
            return None
        return _training_memory(self._graph, self._nodes, self._weight_bytes)

    @property
    def peak(self) -> int:
        return self.memory.peak if self.memory else 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TrainingOnDemand) and self.peak == other.peak

    def __hash__(self) -> int:
        return hash(self.peak)


def _training_memory(graph: Graph, nodes: Sequence[Node], weight_bytes: int) -> TrainingMemory:
    books, kept_by = _by_itself(graph, graph.tape, nodes)
    moments, trained = books.moments, books.gradients
    if graph.tape:
        moments, kept_by = _by_recognised_layers(moments, kept_by, {node.name for node in nodes})
    gradients, largest = trained, books.largest
    if graph.step and graph.tape and (whole := _whole_step(graph, graph.step, books)):
        moments, gradients, trained, largest = whole
        weight_bytes += graph.step.other_bytes
    optimizer = graph.training.optimizer
    scratch = trained if optimizer == "adam" else 0
    left = books.bytes - books.gradients  # the inputs and the outputs
    moments = [*moments, Moment("optimizer", "", left + gradients + scratch, gradients, books.kept)]
    peak = max(moments, key=lambda moment: moment.bytes)
    return TrainingMemory(
        settings=graph.training,
        dtype=graph.dtype,
        weights=weight_bytes,
        gradients=peak.gradients,
        optimizer_state=_STATES[optimizer] * trained,
        kept_activations=peak.kept,
        scratch=peak.bytes - peak.gradients - peak.kept,
        phase=peak.phase,
        layer=peak.layer,
        kept_by=kept_by,
        moments=moments,
        largest_tensor=largest,
    )


def _by_itself(
    graph: Graph, tape: Tape | None, nodes: Sequence[Node]
) -> tuple[Books, dict[str, int]]:
    """The books after both passes of the network alone, and what each layer has kept."""
    step, outputs = through_tape(graph, tape) if tape else through_layers(graph, nodes)
    step.books.note("forward", step.layer)
    step.backward(outputs)
    return step.books, step.kept_by


class _WholeStep(NamedTuple):
    moments: list[Moment]
    gradients: int
    trained: int  # the bytes of the weights that an optimiser changes
    largest_tensor: int


def _whole_step(graph: Graph, script: "ScriptStep", books: Books) -> _WholeStep | None:
    """That of a script, of whose main model `books` tell at the size in question.

    The script can't be run at another size, so all beyond that model grows with the inputs.
    """
    from convplan.training.scripts import ScriptReplay

    replay = ScriptReplay(script, graph.dtype, graph.training)
    if not (replay.reached and script.main_tape and graph.tape):
        return None
    moments = _around_the_peak(replay.step.books.moments[replay.first_moment :])
    then = _by_itself(graph, script.main_tape, ())[0]
    growth = _input_values(graph.tape) / _input_values(script.main_tape)
    # The model's backward pass has tensors as large as its weights, so it is scaled apart.
    turning = [m for m in moments if m.phase == "forward" or m.layer != script.main_model]
    at_the_turn = _at_the_turn(books) + (_most_activations(turning) - _at_the_turn(then)) * growth
    beyond = _most_activations(moments) - _most_activations(then.moments)
    needed = max(at_the_turn, _most_activations(books.moments) + beyond * growth)
    factor = needed / _most_activations(moments)
    # A weight's gradient may be the largest tensor, and does not grow with the inputs.
    kept = replay.step.books.largest_kept
    largest_beyond = kept * growth if kept > then.largest_kept else 0
    held = {name for optimizer in script.optimizers for name in optimizer.weights}
    return _WholeStep(
        moments=[moment.with_activations_times(factor) for moment in moments],
        gradients=replay.trained_bytes(replay.reached),
        trained=replay.trained_bytes(held if script.optimizers else replay.reached),
        largest_tensor=max(books.largest, int(largest_beyond)),
    )


def _around_the_peak(moments: list[Moment]) -> list[Moment]:
    """The one forward pass and backward pass that take the most."""
    passes: list[list[Moment]] = []
    for earlier, moment in zip([None, *moments], moments, strict=False):
        if earlier is None or (earlier.phase, moment.phase) == ("backward", "forward"):
            passes.append([])
        passes[-1].append(moment)
    whole = [one for one in passes if one[-1].phase == "backward"]
    return max(whole or passes, key=lambda one: max(moment.bytes for moment in one))


def _at_the_turn(books: Books) -> int:
    """The bytes at the end of the forward pass."""
    return next(moment.bytes for moment in reversed(books.moments) if moment.phase == "forward")


def _most_activations(moments: Sequence[Moment]) -> int:
    return max(moment.bytes - moment.gradients for moment in moments)


def _input_values(tape: Tape) -> int:
    return max((shape_of(x.value).size for x in tape.inputs if x.value), default=1)


def _by_recognised_layers(
    moments: list[Moment], kept_by: dict[str, int], names: set[str]
) -> tuple[list[Moment], dict[str, int]]:
    """An operator that has been joined into a layer counts for the last layer that has run."""
    last = next((moment.layer for moment in moments if moment.layer in names), "")
    layer_of = {"": ""}
    for moment in moments:
        if moment.layer in names:
            last = moment.layer
        layer_of.setdefault(moment.layer, last)
    kept: dict[str, int] = {}
    for name, size in kept_by.items():
        kept[layer_of[name]] = kept.get(layer_of[name], 0) + size
    return [moment._replace(layer=layer_of[moment.layer]) for moment in moments], kept
