"""Counting: from a graph of shapes to a Plan."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from convplan.geometry import Dims, Shape
from convplan.layers import Layer
from convplan.layers.base import Reaches, total_size
from convplan.planner.graph import Graph, Node
from convplan.planner.memory import live_values
from convplan.planner.plan import FailedLayer, FrozenDict, Plan, PlannedLayer, Totals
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
    reaches: Reaches | None
    sources: Sequence[int | None] | None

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
            layer.reach(x, y),
            layer.spatial_sources(x, y),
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


def make_plan(graph: Graph, name: str) -> Plan:
    network = graph.request.spec.network
    width = BYTES_PER_VALUE[network.dtype]
    inputs = {node: node.shape for node in graph.inputs if node.shape}
    costs = _costs(graph)
    sizes = {node: x.size for node, x in inputs.items()} | {n: c.size for n, c in costs.items()}
    live = live_values(list(inputs), list(costs), graph.outputs.values(), sizes)
    sight, layers = Sight(inputs), []
    for (node, cost), held in zip(costs.items(), live, strict=True):
        field, is_global, strides = sight.add(
            node, cost.inputs, cost.output, cost.reaches, cost.sources
        )
        owns = node.shares is None
        layers.append(
            PlannedLayer(
                node.name,
                node.type,
                tuple([source.name for source in node.inputs]),
                *cost.output,
                cost.weights,
                cost.params * owns,
                cost.buffers * owns,
                cost.macs,
                cost.flops,
                cost.size * width,
                held * width,
                field,
                is_global,
                strides,
                node.shares.name if node.shares else None,
                node.like.name if node.like else None,
                cost.layer,
                cost.inputs,
                node.frame.parents,
            )
        )
    named = dict.fromkeys(group.name for layer in layers for group in layer.parents)
    tensors = {path: graph.names[path] for path in named if path in graph.names} | graph.outputs
    return Plan(
        name=network.name or name,
        description=network.description,
        dtype=network.dtype,
        inputs=FrozenDict({node.name: x for node, x in inputs.items()}),
        layers=tuple(layers),
        outputs=FrozenDict({k: n.shape.dims for k, n in graph.outputs.items() if n.shape}),
        tensors=FrozenDict({path: node.name for path, node in tensors.items()}),
        totals=_totals(layers, sum(sizes[node] for node in inputs) * width, width, sight.last),
        complete=not graph.errors,
        failed=tuple(
            FailedLayer(node.name, node.type, tuple(source.name for source in node.inputs))
            for node in graph.nodes
            if node not in costs and all(source.shape for source in node.operands)
        ),
    )


def _totals(
    layers: Sequence[PlannedLayer], input_bytes: int, width: int, field: Dims | None
) -> Totals:
    params = sum([layer.params for layer in layers])
    buffers = sum([layer.buffers for layer in layers])
    peak = max(layers, key=lambda layer: layer.live_bytes, default=None)
    peak_bytes = peak.live_bytes if peak else input_bytes
    stored = sum([layer.activation_bytes for layer in layers if layer.settings.storage != "view"])
    return Totals(
        params=params,
        buffers=buffers,
        macs=sum([layer.macs for layer in layers]),
        flops=sum([layer.flops for layer in layers]),
        weight_bytes=(params + buffers) * width,
        peak_activation_bytes=peak_bytes,
        peak_layer=peak.name if peak else None,
        # Weights, gradients and Adam's two moments; every output kept; the gradients in flight.
        training_bytes=(4 * params + buffers) * width + input_bytes + stored + peak_bytes,
        receptive_field=field,
    )
