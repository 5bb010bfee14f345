"""How `move_channels` rebuilds the layers that work on maps, or on their channels."""

import math
from collections.abc import Sequence
from typing import Any

from convplan.geometry import Dims, inverse
from convplan.graph.nodes import Node, rank_of, shape_of
from convplan.graph.stored import Arrangement
from convplan.layers import (
    activation,
    dense,
    norm,
    resize,
)
from convplan.layers.base import Layer, axis_position, axis_positions
from convplan.passes.lower.layout_axes import along_axes, anywhere
from convplan.passes.lower.placement import Placement, batched_layout


def to_end(positions: Sequence[int], rank: int) -> Dims:
    """The order that moves these axes to the end."""
    return (*(position for position in range(rank) if position not in positions), *positions)


def _kernel_order(rank: int, to_channels_first: bool) -> Dims:
    """From (*kernel, reads, units) to (units, reads, *kernel), or back."""
    order = (rank - 1, rank - 2, *range(rank - 2))
    return order if to_channels_first else inverse(order)


def on_map(
    placement: Placement, node: Node, layer: Layer, arrange: Arrangement | None = None
) -> None:
    x = placement.as_map(node.inputs[0], placement.channels_first)
    placement.hold_map(
        node.output, placement.again(node, [x], arrange).output, placement.channels_first
    )


def convolution(placement: Placement, node: Node, layer: Layer) -> None:
    x, arrange = node.input_shapes[0], None
    if x.channels_first != placement.channels_first:
        arrange = Arrangement(order=_kernel_order(x.spatial_rank + 2, placement.channels_first))
    on_map(placement, node, layer, arrange)


def on_channels(placement: Placement, node: Node, layer: Layer) -> None:
    x = node.input_shapes[0]
    if x.layout:
        on_map(placement, node, layer)
    else:
        _on_rows(placement, node, x.channels)


def _on_rows(
    placement: Placement, node: Node, width: int, arrange: Arrangement | None = None, **keys: Any
) -> None:
    """The layer on a tensor without letters, which it sees as a batch of flat samples."""
    x = placement.held[node.inputs[0]]
    dims, result = shape_of(x).dims, shape_of(node.output).dims
    if len(dims) == 2 and dims[1] == width:
        placement.again_written(node, [placement.parts.labelled(x, "NC")], arrange=arrange, **keys)
        return
    y = placement.again(
        node, [placement.parts.viewed(x, (-1, width), "NC")], arrange, **keys
    ).output
    if placement.gains_batch(node.output):
        result = (1, *result)
    if result:
        result = (-1, *result[1:])
    placement.held[node.output] = placement.parts.viewed(y, result)


def prelu(placement: Placement, node: Node, layer: activation.Prelu) -> None:
    x = node.input_shapes[0]
    if layer.slopes == "one" and x.layout:
        anywhere(placement, node, layer)
    elif layer.slopes != "value":
        on_channels(placement, node, layer)
    elif x.layout:
        wanted = batched_layout(x, placement.channels_first)[1:]
        on_map(placement, node, layer, Arrangement(order=tuple(map(x.sample.layout.index, wanted))))
    else:
        _on_rows(placement, node, x.size, Arrangement(split=(x.size,)))


def rescale(placement: Placement, node: Node, layer: norm.Rescale) -> None:
    if isinstance(layer.scale, tuple) or isinstance(layer.offset, tuple):
        on_channels(placement, node, layer)
    else:
        x = placement.held[node.inputs[0]]
        placement.held[node.output] = placement.again(node, [x], in_channels=None).output


def pad(placement: Placement, node: Node, layer: resize.Pad) -> None:
    if layer.axis is None:
        on_map(placement, node, layer)
    else:
        along_axes(placement, node, layer)


def dense_layer(placement: Placement, node: Node, layer: dense.Dense) -> None:
    x, arrange = node.input_shapes[0], None
    if x.channels_first:
        arrange = Arrangement(order=(1, 0))
    if rank_of(placement.held[node.inputs[0]]) == 1:
        _on_rows(placement, node, x.channels)
    else:
        _on_last_axes(placement, node, [axis_position(layer.axis or "C", x)], arrange, axis=None)


def layer_norm(placement: Placement, node: Node, layer: norm.LayerNorm) -> None:
    positions = sorted(axis_positions(layer.axis, node.input_shapes[0]))
    _on_last_axes(
        placement, node, positions, axis=tuple(range(-len(positions), 0)), in_channels=None
    )


def _on_last_axes(
    placement: Placement,
    node: Node,
    positions: Sequence[int],
    arrange: Arrangement | None = None,
    **keys: Any,
) -> None:
    old, x = node.inputs[0], node.input_shapes[0]
    if x.layout and [x.layout[position] for position in positions] == ["C"]:
        y = placement.again(
            node, [placement.as_map(old, channels_first=False)], arrange, **keys
        ).output
        placement.hold_map(node.output, y, channels_first=False)
        return
    new = placement.as_written(old)
    order = to_end([placement.position(old, p) for p in positions], rank_of(new))
    y = placement.again(node, [placement.parts.transposed(new, order)], arrange, **keys).output
    placement.hold_written(node.output, placement.parts.transposed(y, inverse(order)))


def embedding(placement: Placement, node: Node, layer: Layer) -> None:
    x, ids = node.input_shapes[0], placement.held[node.inputs[0]]
    if x.layout:
        y = placement.again(node, [placement.parts.viewed(ids, (0, *x.spatial))]).output
        placement.hold_map(node.output, y, channels_first=False)
    else:
        anywhere(placement, node, layer)


def attention_layer(placement: Placement, node: Node, layer: Layer) -> None:
    sequences = []
    for old, new in zip(node.inputs, placement.maps_in_one_batch(node.inputs, False), strict=True):
        x = shape_of(old)
        sequences.append(placement.parts.viewed(new, (0, math.prod(x.spatial), x.channels), "NLC"))
    y, x = placement.again(node, sequences).output, node.input_shapes[0]
    placement.hold_map(node.output, placement.parts.viewed(y, (0, *x.spatial, x.channels)), False)


def recurrent_layer(placement: Placement, node: Node, layer: Layer) -> None:
    lead = next((old for old in node.inputs if placement.gains_batch(old)), None)
    inputs = [placement.as_map(node.inputs[0], channels_first=False)]
    for old in node.inputs[1:]:
        state = placement.as_written(old)
        dims = shape_of(state).dims
        if len(dims) != 2:
            dims = (1, *dims)
        inputs.append(placement.parts.viewed(state, dims, "NC"))
    for number, old in enumerate(node.inputs):
        if lead and not placement.gains_batch(old):
            inputs[number] = placement.for_each_sample(inputs[number], lead)
    placement.held.update(zip(node.outputs, placement.again(node, inputs).outputs, strict=True))
