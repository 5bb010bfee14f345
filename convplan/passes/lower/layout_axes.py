"""How `move_channels` rebuilds the layers that name, move or reshape axes."""

import math
from typing import Any

from convplan.geometry import Shape, one_or_all
from convplan.graph.formulas import Size
from convplan.graph.nodes import Node, rank_of, shape_of
from convplan.layers import (
    axes,
    reshape,
    tensors,
)
from convplan.layers.base import Layer, as_tuple, axis_positions
from convplan.passes.axis_sizes import axis_order
from convplan.passes.lower.basics import MAIN, expand_pattern
from convplan.passes.lower.placement import Placement, batched_layout, map_dims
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
    heir = placement.again(node, [new], axis=one_or_all(positions))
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
    dims = map_dims(y.channels, y.spatial, first)
    if dims != shape_of(new).dims[1:]:
        new = placement.parts.named(MAIN, "view", [new], shape=(0, *dims)).output
    placement.hold_map(node.output, new, first)


def permute(placement: Placement, node: Node, layer: reshape.Permute) -> None:
    x, y = node.input_shapes[0], shape_of(node.output)
    if len(x.dims) == len(y.dims):
        transpose(placement, node, layer)
        return
    # A layout without C has added a channel axis of size 1.
    new = placement.as_map(node.inputs[0], x.channels_first)
    new = placement.parts.transposed(new, (0, *(p + 1 for p in layer.permutation(x))))
    placement.hold_map(
        node.output, placement.parts.viewed(new, (0, *y.sample.dims)), y.channels_first
    )


def transpose(placement: Placement, node: Node, layer: Layer) -> None:
    old, x, y = node.inputs[0], node.input_shapes[0], shape_of(node.output)
    order = axis_order(node)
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
    shape: list[int | Size] = list(expand_pattern(shape_of(old).dims, y.dims))
    for position, given in enumerate(settings_of(node)["shape"]):
        if isinstance(given, Size):
            shape[position] = _moved_size(placement, given)
    if placement.gains_batch(old):
        shape.insert(0, -1)
    placement.again_written(node, [placement.aligned(old, len(y.dims))], shape=tuple(shape))


def _moved_size(placement: Placement, size: Size) -> Size:
    """The size of an old tensor's axis, read from the new graph."""
    tensor, axis = size.operands
    if shape_of(tensor).batched and axis % rank_of(tensor) == 0:
        return placement.builder.size(placement.held[tensor], 0)
    return placement.builder.size(placement.as_written(tensor), axis)


def tile(placement: Placement, node: Node, layer: axes.Tile) -> None:
    new = placement.aligned(node.inputs[0], len(layer.times))
    placement.again_written(node, [new])


def stored(placement: Placement, node: Node, layer: tensors.Held) -> None:
    y = shape_of(node.output)
    if y.layout and not y.batched:
        y = Shape((1, *y.dims), "N" + y.layout)
    placement.held[node.output] = placement.again(node, [], shape=y.dims, layout=y.layout).output
