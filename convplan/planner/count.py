"""Counting: from a graph of shapes to a Plan."""

from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

from convplan.geometry import Dims, Shape
from convplan.layers import Layer
from convplan.layers.base import total_size
from convplan.planner.graph import Graph, Node
from convplan.planner.memory import live_values
from convplan.planner.plan import FrozenDict, Plan, PlannedLayer, Totals, UnplannedLayer
from convplan.planner.sight import Sight
from convplan.spec.model import BYTES_PER_VALUE


class _Cost(NamedTuple):
    layer: Layer
    inputs: tuple[Shape, ...]
    output: Shape
    size: int
    weights: Mapping[str, Dims]
    params: int
    buffers: int
    macs: int
    flops: int

    @classmethod
    def of(cls, layer: Layer, inputs: tuple[Shape, ...], y: Shape) -> "_Cost":
        x = inputs[0]
        weights, macs = layer.weights(x), layer.macs(x, y)
        return cls(
            layer,
            inputs,
            y,
            y.size,
            FrozenDict(weights),
            total_size(weights),
            total_size(layer.buffers(x)),
            macs,
            2 * macs + layer.other_flops(inputs, y),
        )


def _costs(graph: Graph) -> dict[Node, _Cost]:
    """The cost of each layer that has a shape. Equal layers on equal shapes are counted once."""
    known: dict[tuple[Any, ...], _Cost] = {}
    costs = {}
    for node in graph.nodes:
        if node.layer and node.shape:
            shapes: tuple[Any, ...] = tuple([operand.shape for operand in node.operands])
            key = id(node.layer), shapes
            if key not in known:
                known[key] = _Cost.of(node.layer, shapes, node.shape)
            costs[node] = known[key]
    return costs


class Tally:
    """A graph's costs. Receptive fields take as long as all else, so they can be left out."""

    def __init__(self, graph: Graph, with_fields: bool = True) -> None:
        self.width = BYTES_PER_VALUE[graph.request.spec.network.dtype]
        self.inputs = {node: node.shape for node in graph.inputs if node.shape}
        self.costs = costs = _costs(graph)
        sizes = {n: x.size for n, x in self.inputs.items()} | {n: c.size for n, c in costs.items()}
        self.live = live_values(list(self.inputs), list(costs), graph.outputs.values(), sizes)
        self.sight = Sight(self.inputs)
        self.seen = [
            self.sight.add(node, cost.inputs, cost.output, cost.layer)
            for node, cost in (costs.items() if with_fields else ())
        ]

    def totals(self) -> Totals:
        costs, width = self.costs.values(), self.width
        owners = [cost for node, cost in self.costs.items() if node.shares is None]
        params, buffers = sum([c.params for c in owners]), sum([c.buffers for c in owners])
        given = sum(x.size for x in self.inputs.values())
        stored = sum([cost.size for cost in costs if cost.layer.storage != "view"])
        peak = max(self.live, default=given)
        return Totals(
            params=params,
            buffers=buffers,
            macs=sum([cost.macs for cost in costs]),
            flops=sum([cost.flops for cost in costs]),
            weight_bytes=(params + buffers) * width,
            peak_activation_bytes=peak * width,
            peak_layer=list(self.costs)[self.live.index(peak)].name if self.live else None,
            # Weights, gradients and Adam's two moments; every output kept; gradients in flight.
            training_bytes=(4 * params + buffers + given + stored + peak) * width,
            receptive_field=self.sight.last,
        )

    def layers(self) -> tuple[PlannedLayer, ...]:
        rows = zip(self.costs.items(), self.live, self.seen, strict=True)
        return tuple(
            [
                PlannedLayer(
                    node.name,
                    node.type,
                    tuple([source.name for source in node.inputs]),
                    cost.output.dims,
                    cost.output.layout,
                    cost.weights,
                    0 if node.shares else cost.params,
                    0 if node.shares else cost.buffers,
                    cost.macs,
                    cost.flops,
                    cost.size * self.width,
                    held * self.width,
                    seen.field,
                    seen.is_global,
                    seen.strides,
                    node.shares.name if node.shares else None,
                    node.like.name if node.like else None,
                    cost.layer,
                    cost.inputs,
                    node.frame.parents,
                )
                for (node, cost), held, seen in rows
            ]
        )


def _unplanned(graph: Graph, planned: Container[Node]) -> Iterator[UnplannedLayer]:
    """The layers without a shape, and the entries that never became layers."""
    position = 0
    for index in range(len(graph.nodes) + 1):
        for node in [*graph.dropped.get(index, ()), *graph.nodes[index : index + 1]]:
            if node in planned:
                position += 1
                continue
            yield UnplannedLayer(
                name=node.name,
                type=node.type,
                from_=tuple(source.name for source in node.inputs),
                parents=node.frame.parents,
                position=position,
                reached=all(source.shape for source in node.operands),
            )


def make_plan(graph: Graph, name: str) -> Plan:
    network, tally = graph.request.spec.network, Tally(graph)
    named = {group.name: None for node in tally.costs for group in node.frame.parents}
    tensors = {path: graph.names[path] for path in named if path in graph.names} | graph.outputs
    return Plan(
        name=network.name or name,
        description=network.description,
        dtype=network.dtype,
        inputs=FrozenDict({node.name: x for node, x in tally.inputs.items()}),
        layers=tally.layers(),
        outputs=FrozenDict({k: n.shape.dims for k, n in graph.outputs.items() if n.shape}),
        tensors=FrozenDict({path: node.name for path, node in tensors.items()}),
        totals=tally.totals(),
        complete=not graph.errors,
        unplanned=tuple(_unplanned(graph, tally.costs)) if graph.errors else (),
    )
