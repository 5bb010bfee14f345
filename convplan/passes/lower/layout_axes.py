"""How `move_channels` rebuilds the layers that name, move or reshape axes."""

import math
from typing import Any

from convplan.geometry import Dims, Shape
from convplan.graph.formulas import Size
from convplan.graph.nodes import Node
from convplan.layers import (
    axes,
    reshape,
    tensors,
)
from convplan.layers.base import Layer, as_tuple, axis_positions
from convplan.passes.lower.basics import MAIN, shape_of
from convplan.passes.lower.placement import Placement, batched_layout
from convplan.passes.rewriter import settings_of


def anywhere(placement: Placement, node: Node, layer: Layer) -> None:
    placement.held[node.output] = placement.again(node, [placement.held[node.inputs[0]]]).output


def along_axes(placement: Placement, node: Node, layer: Any) -> None:
    """For the kinds with one input and the key `axis`."""
    old, x = node.inputs[0], node.input_shapes[0]
    results = [shape_of(y) for y in node.outputs]
    stays_map = all(y.layout and y.batched == x.batched for y in results)
    positions = axis_positions(as_tuple(layer.axis), x)
    if stays_map:
        new = placement.held[old]
        positions = tuple(shape_of(new).layout.index(x.layout[p]) for p in positions)
    else:
        new = placement.as_written(old)
        positions = tuple(placement.position(old, p) for p in positions)
    heir = placement.again(node, [new], axis=positions if len(positions) > 1 else positions[0])
    for before, after in zip(node.outputs, heir.outputs, strict=True):
        if stays_map:
            placement.held[before] = after
        else:
            placement.hold_written(before, after)


def reshape_layer(placement: Placement, node: Node, layer: Layer) -> None:
    """A flatten or a reshape means the spec's own order of values."""
    old, x, y = node.inputs[0], node.input_shapes[0], shape_of(node.output)
    new, first = placement.held[old], y.channels_first
    keeps_channels = (x.channels, x.channels_first) == (y.channels, y.channels_first)
    if keeps_channels and x.spatial_rank:
        first = placement.is_held_first(old)
    elif x.channels > 1 and math.prod(x.spatial) > 1:
        new = placement.as_map(old, x.channels_first)
    dims = (y.channels, *y.spatial) if first else (*y.spatial, y.channels)
    if dims != shape_of(new).dims[1:]:
        new = placement.parts.named(MAIN, "view", [new], shape=(0, *dims)).output
    placement.hold_map(node.output, new, first)


def permute(placement: Placement, node: Node, layer: reshape.Permute) -> None:
    x, y = node.input_shapes[0], shape_of(node.output)
    order = layer.permutation(x)
    if x.batched:
        order = (0, *(position + 1 for position in order))
    if len(x.dims) == len(y.dims):
        _reorder(placement, node, order)
        return
    # A layout without C has added a channel axis of size 1.
    new = placement.as_map(node.inputs[0], x.channels_first)
    new = placement.parts.transposed(new, (0, *(p + 1 for p in layer.permutation(x))))
    placement.hold_map(
        node.output, placement.parts.viewed(new, (0, *y.sample.dims)), y.channels_first
    )


def transpose(placement: Placement, node: Node, layer: axes.Transpose) -> None:
    _reorder(placement, node, layer.permutation(node.input_shapes[0]))


def _reorder(placement: Placement, node: Node, order: Dims) -> None:
    old, x, y = node.inputs[0], node.input_shapes[0], shape_of(node.output)
    are_maps = bool(x.layout and y.layout) and x.batched == y.batched
    # Channels that are moved to the end are wanted there, by dense layers or attention.
    to_last = x.channels_first and not y.channels_first
    first = placement.is_held_first(old) and not to_last
    if are_maps:
        new = placement.held[old]
        was = {"N": "N"} | {y.layout[p]: x.layout[source] for p, source in enumerate(order)}
        order = tuple(shape_of(new).layout.index(was[a]) for a in batched_layout(y, first))
    else:
        new = placement.as_written(old)
        if placement.gains_batch(old):
            order = (0, *(position + 1 for position in order))
    if list(order) != sorted(order):
        new = placement.parts.named(MAIN, "transpose", [new], order=order, layout="").output
    if are_maps:
        placement.hold_map(node.output, new, first)
    else:
        placement.hold_written(node.output, new)


def view(placement: Placement, node: Node, layer: axes.View) -> None:
    old, y = node.inputs[0], shape_of(node.output)
    new, shape = placement.as_written(old), layer.shape
    if shape is not None:
        if placement.gains_batch(old):
            shape = (0, *y.dims)
        new = placement.again(node, [new], shape=shape, layout=None).output
    placement.hold_written(node.output, new)


def expand(placement: Placement, node: Node, layer: axes.Expand) -> None:
    old, y = node.inputs[0], shape_of(node.output)
    arriving = (None,) * (len(y.dims) - len(shape_of(old).dims)) + shape_of(old).dims
    shape: list[int | Size] = []
    for had, size, given in zip(arriving, y.dims, settings_of(node)["shape"], strict=True):
        if isinstance(given, Size):
            tensor, axis = given.operands
            is_batch = shape_of(tensor).batched and axis % len(shape_of(tensor).dims) == 0
            new = placement.held[tensor] if is_batch else placement.as_written(tensor)
            shape.append(placement.builder.size(new, 0 if is_batch else axis))
        else:
            shape.append(-1 if had == size else size)
    if placement.gains_batch(old):
        shape.insert(0, -1)
    heir = placement.again(node, [placement.aligned(old, len(y.dims))], shape=tuple(shape))
    placement.hold_written(node.output, heir.output)


def tile(placement: Placement, node: Node, layer: axes.Tile) -> None:
    new = placement.aligned(node.inputs[0], len(layer.times))
    placement.hold_written(node.output, placement.again(node, [new]).output)


def stored(placement: Placement, node: Node, layer: tensors.Held) -> None:
    y = shape_of(node.output)
    if y.layout and not y.batched:
        y = Shape((1, *y.dims), "N" + y.layout)
    placement.held[node.output] = placement.again(node, [], shape=y.dims, layout=y.layout).output
