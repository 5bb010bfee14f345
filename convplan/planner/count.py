"""Counting: from a graph of shapes to a Plan."""

import math
from collections.abc import Container, Iterator

from convplan.diagnostics import Diagnostic
from convplan.dtypes import BYTES_PER_VALUE, has_fractions
from convplan.geometry import Shape
from convplan.graph.dtypes import assign_dtypes
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.layers import Layer
from convplan.layers.base import Dependence
from convplan.planner.fields import FieldOfView, FieldTracker
from convplan.planner.memory import live_bytes
from convplan.planner.plan import (
    Cost,
    FrozenDict,
    Plan,
    PlannedLayer,
    Totals,
    UnplannedLayer,
    marked,
)
from convplan.spec.model import FIGURES
from convplan.targets import DEVICE_FIGURES, Footprint, Unfit, footprint
from convplan.training.peak import TrainingOnDemand
from convplan.training.weights import trainable_params


def cost_of(node: Node, layer: Layer, y: Shape, network_dtype: str) -> Cost:
    """What a layer costs. Weights that it borrows are counted where they come from."""
    inputs = node.input_shapes
    weights, macs = layer.weights(inputs), layer.macs(inputs, y)
    params = buffers = param_bytes = buffer_bytes = 0
    for name, shape in (weights | layer.buffers(inputs)).items():
        if name in node.borrowed or node.is_noise:
            continue
        size = math.prod(shape)
        size_in_bytes = size * BYTES_PER_VALUE[layer.dtype_of_weight(name, network_dtype)]
        if name in weights:
            params += size
            param_bytes += size_in_bytes
        else:
            buffers += size
            buffer_bytes += size_in_bytes
    cost = Cost(
        weights=FrozenDict(weights),
        params=params,
        buffers=buffers,
        param_bytes=param_bytes,
        buffer_bytes=buffer_bytes,
        macs=macs,
        flops=2 * macs + layer.other_flops(inputs, y),
    )
    if incomplete := layer.unknown_figures():
        return marked(cost, incomplete)
    return cost


def _bytes(value: Value) -> int:
    if value.shape is None or value.is_stored:
        return 0
    return value.shape.size * BYTES_PER_VALUE[value.dtype]


class Tally:
    """A graph's costs. It leaves out a receptive field or a footprint that `figures` lacks."""

    def __init__(self, graph: Graph, figures: Container[str] = FIGURES) -> None:
        assign_dtypes(graph)
        with_fields = "receptive_field" in figures
        self.footprint: Footprint | None = None
        self.refusals: tuple[Diagnostic, ...] = ()
        if graph.target and not graph.errors and any(name in figures for name in DEVICE_FIGURES):
            try:
                self.footprint = footprint(graph)
            except Unfit as unfit:
                self.refusals = unfit.findings
        self.graph = graph
        self.inputs = [value for value in graph.inputs if value.shape]
        self.costs: dict[Node, Cost] = {}
        self.seen: list[FieldOfView] = []
        self.tracker = FieldTracker(self.inputs)
        self.sizes = {value: _bytes(value) for value in self.inputs}
        # Equal layers on equal shapes are counted once.
        known: dict[object, tuple[Cost, Dependence | None]] = {}
        for node in graph.nodes:
            layer, y = node.layer, node.shape
            if layer is None or y is None:
                continue
            shapes = node.input_shapes
            key = (id(layer), shapes, *node.borrowed)
            if (counted := known.get(key)) is None:
                dependence = layer.reach(shapes, y) if with_fields else None
                counted = known[key] = cost_of(node, layer, y, graph.dtype), dependence
            self.costs[node], dependence = counted
            if dependence is not None:
                self.seen.append(self.tracker.add(node, layer, dependence, y))
            for value in node.outputs:
                self.sizes[value] = _bytes(value)
        self.live = live_bytes(self.inputs, list(self.costs), graph.outputs.values(), self.sizes)
        self.trainable = {node: self._trainable(node, cost) for node, cost in self.costs.items()}
        self.training = TrainingOnDemand(graph, list(self.costs), self._bytes_in_training())

    def _trainable(self, node: Node, cost: Cost) -> int:
        if cost.params and (node.claims or self.graph.training.frozen):
            return trainable_params(node, self.graph.training)
        return int(cost.params)

    def _weight_bytes(self) -> int:
        unused = self.graph.unused_params * BYTES_PER_VALUE[self.graph.dtype]
        return sum([cost.param_bytes + cost.buffer_bytes for cost in self.costs.values()]) + unused

    def _bytes_in_training(self) -> int:
        """Of the weights and buffers. A quantised network is trained in float32."""
        if has_fractions(self.graph.dtype):
            return self._weight_bytes()
        values = sum([cost.params + cost.buffers for cost in self.costs.values()])
        return (values + self.graph.unused_params) * BYTES_PER_VALUE["float32"]

    def totals(self) -> Totals:
        costs, unused = self.costs.values(), self.graph.unused_params
        unused_frozen = self.graph.tape.unused_frozen if self.graph.tape else 0
        input_bytes = sum(self.sizes[value] for value in self.inputs)
        unknown = {figure for node in self.costs for figure in node.kind.unknown_figures()}
        peak = max(self.live, default=input_bytes)
        totals = Totals(
            params=sum([cost.params for cost in costs]) + unused,
            buffers=sum([cost.buffers for cost in costs]),
            macs=sum([cost.macs for cost in costs]),
            flops=sum([cost.flops for cost in costs]),
            weight_bytes=self._weight_bytes(),
            peak_activation_bytes=peak,
            peak_layer=list(self.costs)[self.live.index(peak)].name if self.live else None,
            lazy_training=self.training,
            receptive_field=self.tracker.last.field.extent,
            trainable_params=sum(self.trainable.values()) + unused - unused_frozen,
            unused_params=unused,
            at_least=tuple(sorted(unknown)),
            flash_bytes=self.footprint.flash if self.footprint else None,
            ram_bytes=self.footprint.ram if self.footprint else None,
            in_doubt=self.graph.is_in_doubt,
        )
        return marked(totals, unknown)

    def layers(self) -> tuple[PlannedLayer, ...]:
        rows = zip(self.costs.items(), self.live, self.seen, strict=True)
        return tuple(
            [
                PlannedLayer(
                    node=node,
                    cost=cost,
                    activation_bytes=sum([self.sizes[y] for y in node.outputs]),
                    live_bytes=live,
                    seen=seen,
                    trainable_params=self.trainable[node],
                    lazy_training=self.training,
                )
                for (node, cost), live, seen in rows
            ]
        )


def _unplanned(graph: Graph, planned: Container[Node]) -> Iterator[UnplannedLayer]:
    """The layers without a shape."""
    position = 0
    for node in graph.nodes:
        if node in planned:
            position += 1
            continue
        yield UnplannedLayer(
            name=node.name,
            type=node.type,
            from_=tuple(source.name for source in node.inputs),
            parents=node.scope.groups,
            position=position,
            reached=all(source.shape for source in (*node.operands, *node.reads)),
        )


def make_plan(graph: Graph, name: str) -> Plan:
    """Count a graph. `name` is for a network that has none of its own."""
    tally = Tally(graph)
    groups = {group.name: None for node in tally.costs for group in node.scope.groups}
    tensors = {path: graph.names[path] for path in groups if path in graph.names} | graph.outputs
    return Plan(
        graph=graph,
        name=graph.name or name,
        description=graph.description,
        dtype=graph.dtype,
        inputs=FrozenDict(graph.input_shapes()),
        layers=tally.layers(),
        outputs=FrozenDict({k: y.shape.dims for k, y in graph.outputs.items() if y.shape}),
        tensors=FrozenDict({path: value.name for path, value in tensors.items()}),
        totals=tally.totals(),
        complete=not graph.errors,
        unplanned=tuple(_unplanned(graph, tally.costs)) if graph.errors else (),
        footprint=tally.footprint,
        refusals=tally.refusals,
    )
