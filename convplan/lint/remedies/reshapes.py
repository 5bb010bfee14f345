"""Remedies for reshapes, splits and matrix products whose sizes do not add up."""

import math
from collections.abc import Iterator

from convplan.geometry import Dims, Shape
from convplan.graph.graph import Failure, Graph
from convplan.graph.nodes import Node
from convplan.layers.base import axis_position
from convplan.lint.causes import channel_source, last_map
from convplan.lint.changes import Cause, Remedy, Rewire, inserting, setting
from convplan.lint.remedies.axes import transposition
from convplan.lint.remedies.channels import other_width


def _replaced(sizes: Dims, position: int, size: int) -> Dims:
    return (*sizes[:position], size, *sizes[position + 1 :])


def wrong_shape(graph: Graph, failure: Failure) -> Iterator[Remedy]:
    node = failure.node
    pattern = node.kind.new_shape
    if not pattern:
        return
    x = failure.shapes[0]
    if node.type == "reshape":
        x = x.sample
    if -1 in pattern:
        patterns = _with_arriving_size(pattern, x, node)
    else:
        sizes = tuple(size or x.dims[position] for position, size in enumerate(pattern))
        # A dense layer that feeds a reshape is there to fill it.
        is_filled_by_dense = channel_source(node.inputs[0]).producer.type == "dense"
        if is_filled_by_dense and not x.spatial_rank and math.prod(sizes) % x.batch == 0:
            yield from other_width(node.inputs[0], math.prod(sizes) // x.batch)
        patterns = _with_stale_size_mended(pattern, sizes, x, node)
    for shape in patterns:
        yield setting(Cause.WRONG_SETTING, node, shape=shape)


def _with_arriving_size(pattern: Dims, x: Shape, node: Node) -> Iterator[Dims]:
    """A size beside a -1 is most likely that of the axis that stands in its place."""
    free = pattern.index(-1)
    if node.type == "view" and pattern == (-1, pattern[-1]) and (x.batched or not x.layout):
        yield (-1, math.prod(x.dims[1:]))
        return
    for position, size in enumerate(pattern):
        axis = position if position < free else position - len(pattern)
        has_axis = -len(x.dims) <= axis < len(x.dims) and x.dims[axis] > 1
        if size > 0 and size not in x.dims and has_axis:
            yield _replaced(pattern, position, x.dims[axis])
    if len(pattern) == 2 and x.channels > 1:
        yield _replaced(pattern, 1 - free, x.channels)


def _with_stale_size_mended(pattern: Dims, sizes: Dims, x: Shape, node: Node) -> Iterator[Dims]:
    """The sizes that arrive nowhere are the stale ones. Two equal sides stay equal."""
    source = last_map(node.inputs[0]).shape or x
    arriving = {*x.dims, *source.dims}
    starts_with_batch = x.batched and len(sizes) > 1 and sizes[0] == x.batch
    first = 1 if starts_with_batch else 0
    positions = [position for position in range(first, len(sizes)) if pattern[position] != 0]
    for position in sorted(positions, key=lambda p: sizes[p] in arriving):
        size = sizes[position]
        twins = [position]
        if size > 1:
            twins = [p for p in positions if sizes[p] == size]
        others = math.prod(sizes) // size ** len(twins)
        new = round((x.size / others) ** (1 / len(twins)))
        if new ** len(twins) * others == x.size:
            yield tuple(new if p in twins else old for p, old in enumerate(pattern))


def wrong_split(graph: Graph, failure: Failure) -> Iterator[Remedy]:
    from convplan.layers.indexing import Split

    node, x = failure.node, failure.shapes[0]
    layer = node.layer
    if not isinstance(layer, Split) or failure.error.key == "keep_dims":
        return
    position = axis_position(layer.axis, x)
    total = x.dims[position]
    is_on_channels = position == axis_position("C", x)
    if layer.sizes is not None:
        for other, size in enumerate(x.dims):
            letter = x.layout[other : other + 1]
            if size == sum(layer.sizes) and letter != "N" and not is_on_channels:
                yield setting(Cause.WRONG_AXIS, node, axis=letter or other)
        if -1 not in layer.sizes:
            yield setting(Cause.WRONG_SETTING, node, sizes=_sizes_that_fill(layer.sizes, total))
            if is_on_channels:
                yield from other_width(node.inputs[0], sum(layer.sizes))
    elif layer.parts is not None and is_on_channels:
        yield from other_width(node.inputs[0], -(-total // layer.parts) * layer.parts)


def _sizes_that_fill(sizes: Dims, total: int) -> Dims:
    """In the same proportions if there are such sizes; otherwise the last part takes the rest."""
    if all(size * total % sum(sizes) == 0 for size in sizes):
        return tuple(size * total // sum(sizes) for size in sizes)
    return (*sizes[:-1], total - sum(sizes[:-1]))


def wrong_product(graph: Graph, failure: Failure) -> Iterator[Remedy]:
    node = failure.node
    if node.type != "matmul":
        return
    (left, right), (a, b) = node.inputs, failure.shapes
    if len(b.dims) > 1 and b.dims[-1] == a.dims[-1]:
        yield inserting(Cause.SWAPPED_AXES, node, transposition(len(b.dims), -2, -1), position=1)
    if len(a.dims) > 1 and len(b.dims) > 1 and a.dims[-2] == b.dims[-2]:
        yield inserting(Cause.SWAPPED_AXES, node, transposition(len(a.dims), -2, -1))
    if len(a.dims) > 1 and b.dims[-1] == a.dims[-2]:
        yield Remedy(Cause.WRONG_TENSOR, (Rewire(node, 0, right), Rewire(node, 1, left)))
    rows = max(len(b.dims) - 2, 0)
    if right.producer.output.is_stored:
        yield setting(Cause.TABLE_SIZE, right.producer, shape=_replaced(b.dims, rows, a.dims[-1]))
    if left.producer.output.is_stored:
        yield setting(Cause.TABLE_SIZE, left.producer, shape=(*a.dims[:-1], b.dims[rows]))
    elif not a.channels_first:
        yield from other_width(left, b.dims[rows])
