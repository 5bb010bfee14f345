"""How `move_channels` rebuilds the layers that read several tensors."""

import string
from collections.abc import Sequence

from convplan.geometry import Shape
from convplan.graph.nodes import Node, Value, rank_of, shape_of
from convplan.layers import (
    functions,
    indexing,
    merge,
    products,
)
from convplan.layers.base import Layer, axis_position, axis_positions
from convplan.passes.lower.layout_axes import along_axes, anywhere
from convplan.passes.lower.placement import Placement, batched_layout, map_dims


def _common_side(placement: Placement, olds: Sequence[Value]) -> bool:
    """Whether to join maps with their channels first: as they come, or else as the target's."""
    maps = [old for old in olds if shape_of(old).spatial_rank]
    sides = {placement.is_held_first(old) for old in maps if placement.has_samples(old)}
    if len(sides) == 1:
        return sides.pop()
    return placement.channels_first


def elementwise(placement: Placement, node: Node, layer: Layer) -> None:
    y = shape_of(node.output)
    if len(node.inputs) == 1:
        if isinstance(layer, functions.Binary):
            anywhere(placement, node, layer)
        else:  # a repeat with a single copy was gathered
            placement.held[node.output] = placement.held[node.inputs[0]]
        return
    keys = {"broadcast": True} if isinstance(layer, merge.Elementwise) else {}
    unlettered = [old for old in node.inputs if not shape_of(old).layout]
    are_numbers = all(shape_of(x).size == 1 and not placement.gains_batch(x) for x in unlettered)
    if y.layout and are_numbers:
        first = _common_side(placement, node.inputs)
        inputs = [_stretching_over(placement, old, y, first) for old in node.inputs]
        placement.hold_map(node.output, placement.again(node, inputs, None, **keys).output, first)
    else:
        inputs = [placement.aligned(old, len(y.dims)) for old in node.inputs]
        placement.again_written(node, inputs, **keys)


def _stretching_over(placement: Placement, old: Value, y: Shape, channels_first: bool) -> Value:
    x = shape_of(old)
    if not x.layout:
        return placement.held[old]
    if x.spatial_rank == y.spatial_rank:
        return placement.as_map(old, channels_first)
    dims = map_dims(x.channels, (1,) * y.spatial_rank, channels_first)
    return placement.parts.viewed(
        placement.held[old], (0, *dims), batched_layout(y, channels_first)
    )


def concat(placement: Placement, node: Node, layer: merge.Concat) -> None:
    y = shape_of(node.output)
    position = axis_position(layer.axis, y)
    if len(node.inputs) == 1:
        placement.held[node.output] = placement.held[node.inputs[0]]
    elif all(x.layout for x in node.input_shapes):
        first = _common_side(placement, node.inputs)
        axis = batched_layout(y, first).index(y.layout[position])
        heir = placement.again(node, placement.maps_in_one_batch(node.inputs, first), axis=axis)
        placement.hold_map(node.output, heir.output, first)
    else:
        inputs = placement.in_one_batch(node.inputs, len(y.dims))
        for number, x in enumerate(node.input_shapes):
            if y.batched and x.layout and not x.batched:
                lead = next(old for old in node.inputs if shape_of(old).batched)
                shared = placement.parts.viewed(inputs[number], (1, *x.dims))
                inputs[number] = placement.for_each_sample(shared, lead)
        placement.again_written(node, inputs, axis=placement.position(node.output, position))


def stack(placement: Placement, node: Node, layer: indexing.Stack) -> None:
    y = shape_of(node.output)
    axis = placement.position(node.output, axis_position(layer.axis, y))
    placement.again_written(node, placement.in_one_batch(node.inputs, len(y.dims) - 1), axis=axis)


def overwrite(placement: Placement, node: Node, layer: indexing.Overwrite) -> None:
    x = node.input_shapes[0]
    positions = tuple(placement.position(node.output, p) for p in axis_positions(layer.axis, x))
    placement.again_written(node, placement.in_one_batch(node.inputs, len(x.dims)), axis=positions)


def gather(placement: Placement, node: Node, layer: indexing.Gather) -> None:
    if len(node.inputs) == 1:
        along_axes(placement, node, layer)
        return
    x = node.input_shapes[0]
    if layer.elementwise:
        inputs = placement.in_one_batch(node.inputs, len(x.dims))
    else:
        inputs = [placement.as_written(old) for old in node.inputs]
    axis = placement.position(node.inputs[0], axis_position(layer.axis, x))
    placement.again_written(node, inputs, axis=axis)


def matmul(placement: Placement, node: Node, layer: Layer) -> None:
    (a, b), y = node.inputs, node.output
    left, right = shape_of(a).dims, shape_of(b).dims
    if not placement.gains_batch(y) or (not placement.gains_batch(b) and len(right) <= 2):
        placement.again_written(node, [placement.as_written(a), placement.as_written(b)])
        return
    # Behind a batch axis a vector would be taken for a matrix, so it is made one.
    if len(left) < 2:
        left = (1, *left)
    if len(right) < 2:
        right = (*right, 1)
    inputs = []
    for old, dims in ((a, left), (b, right)):
        if placement.gains_batch(old):
            dims = (0, *[1] * (max(len(left), len(right)) - len(dims)), *dims)
        inputs.append(placement.parts.viewed(placement.as_written(old), dims))
    product = placement.again(node, inputs).output
    placement.hold_written(y, placement.parts.viewed(product, (0, *shape_of(y).dims)))


def einsum(placement: Placement, node: Node, layer: products.Einsum) -> None:
    terms, result = layer.parsed()
    batch = next(c for c in "n" + string.ascii_letters if c not in layer.equation)
    for number, old in enumerate(node.inputs):
        if placement.gains_batch(old):
            terms[number] = batch + terms[number]
    if placement.gains_batch(node.output):
        result = batch + result
    inputs = [placement.as_written(old) for old in node.inputs]
    placement.again_written(node, inputs, equation=f"{','.join(terms)}->{result}")


def dot_product_attention(placement: Placement, node: Node, layer: Layer) -> None:
    placement.again_written(node, placement.in_one_batch(node.inputs, rank_of(node.output)))
