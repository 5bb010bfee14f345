"""A step's memory at its peak, in parts, and through the whole step."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from convplan.graph.graph import Graph
from convplan.graph.nodes import Node
from convplan.graph.tape import Training
from convplan.training.memory import Moment
from convplan.training.walks import through_layers, through_tape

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


def training_memory(graph: Graph, nodes: Sequence[Node], weight_bytes: int) -> TrainingMemory:
    """`nodes` are the graph's layers that have a shape."""
    if graph.tape:
        step, outputs = through_tape(graph, graph.tape)
    else:
        step, outputs = through_layers(graph, nodes)
    books, optimizer = step.books, graph.training.optimizer
    books.note("forward", step.layer)
    step.backward(outputs)
    books.note("optimizer", "", books.gradients if optimizer == "adam" else 0)
    moments, kept_by = books.moments, step.kept_by
    if graph.tape:
        moments, kept_by = _by_recognised_layers(moments, kept_by, {node.name for node in nodes})
    peak = max(moments, key=lambda moment: moment.bytes)
    return TrainingMemory(
        settings=graph.training,
        dtype=graph.dtype,
        weights=weight_bytes,
        gradients=peak.gradients,
        optimizer_state=_STATES[optimizer] * books.gradients,
        kept_activations=peak.kept,
        scratch=peak.bytes - peak.gradients - peak.kept,
        phase=peak.phase,
        layer=peak.layer,
        kept_by=kept_by,
        moments=moments,
        largest_tensor=books.largest,
    )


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
