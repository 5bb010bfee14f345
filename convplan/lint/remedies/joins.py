"""Remedies where the inputs of a join differ: in their names, their axes, or a table's size."""

from collections.abc import Iterator, Sequence

from convplan.geometry import Shape
from convplan.graph.graph import Failure, Graph
from convplan.graph.nodes import Node, Value
from convplan.layers.base import axis_position
from convplan.layers.merge import Concat, Elementwise
from convplan.lint.causes import branches, nearby
from convplan.lint.changes import (
    Cause,
    Remedy,
    Rewire,
    inserting,
    setting,
)
from convplan.lint.remedies.branches import JoinInput, unlike_branches

_MOST_INPUTS = 8
_MOST_UNREAD = 2


def table_behind(tensor: Value) -> Node | None:
    """The learned or constant tensor that arrives here, with its sizes as they are."""
    for source in nearby(tensor):
        if not source.shape or not tensor.shape or source.shape.dims != tensor.shape.dims:
            break
        if source.producer.output.is_stored or source.producer.is_noise:
            return source.producer
        if len(source.producer.inputs) != 1:
            break
    return None


def wrong_join(graph: Graph, failure: Failure) -> Iterator[Remedy]:
    node, shapes = failure.node, failure.shapes
    if node.kind.is_recurrent or node.type in ("attention", "dot_product_attention"):
        return  # their inputs play different parts, and are not meant to be alike
    if isinstance(node.layer, Elementwise) and _is_gate(shapes):
        yield setting(Cause.MISSING_AXIS, node, broadcast=True)
    for position in range(1, min(len(node.inputs), _MOST_INPUTS)):
        if shapes[position] != shapes[0]:
            first, second = branches([node.inputs[0], node.inputs[position]])
            a = JoinInput(0, node.inputs[0], shapes[0], first)
            b = JoinInput(position, node.inputs[position], shapes[position], second)
            yield from _for_pair(graph, node, a, b)


def _is_gate(shapes: Sequence[Shape]) -> bool:
    """True if one input has a value for each channel, or one channel for each position."""
    has_gate = any(x.sample.size == x.channels or x.channels == 1 for x in shapes)
    has_map = any(x.spatial_rank and x.channels > 1 for x in shapes)
    return has_gate and has_map


def _for_pair(graph: Graph, join: Node, a: JoinInput, b: JoinInput) -> Iterator[Remedy]:
    for side, other in ((b, a), (a, b)):
        yield from _unread_tensors(graph, join, side)
        yield from _rearranged(join, side, other)
    yield from _other_axis(join, a, b)
    for side, other in ((b, a), (a, b)):
        if table := table_behind(side.tensor):
            shape = _fitting_table(join, side.shape, other.shape)
            yield setting(Cause.TABLE_SIZE, table, shape=shape)
            return
    yield from unlike_branches(join, a, b)


def _unread_tensors(graph: Graph, join: Node, side: JoinInput) -> Iterator[Remedy]:
    """A layer that nothing reads was meant, in place of an input that has other readers too."""
    others = (node for node in graph.nodes if node is not join)
    used = {tensor for node in others for tensor in node.reads}
    if side.tensor not in used:
        return
    used |= {*graph.outputs.values(), *join.inputs}
    earlier = graph.nodes[: graph.nodes.index(join)]
    unread = [node.output for node in earlier if node.shape and used.isdisjoint(node.outputs)]
    for tensor in reversed(unread[-_MOST_UNREAD:]):
        yield Remedy(Cause.WRONG_TENSOR, (Rewire(join, side.position, tensor),))


def _other_axis(join: Node, a: JoinInput, b: JoinInput) -> Iterator[Remedy]:
    """Parts that differ along one axis, through no window's doing, were to be joined along it."""
    if not isinstance(join.layer, Concat):
        return
    x, y = a.shape, b.shape
    have_letters = x.layout and y.layout
    if have_letters:
        x, y = x.sample, y.sample
    if len(x.dims) != len(y.dims) or (have_letters and x.layout != y.layout):
        return
    differing = [axis for axis, size in enumerate(x.dims) if size != y.dims[axis]]
    if len(differing) != 1:
        return
    letter = x.layout[differing[0]] if have_letters else ""
    is_resized = any(side.windows or side.enlarges for side in (a, b))
    if letter == "C" or not is_resized:
        yield setting(Cause.WRONG_AXIS, join, axis=letter or differing[0] - len(x.dims))


def _rearranged(join: Node, side: JoinInput, other: JoinInput) -> Iterator[Remedy]:
    """One input has the other's sizes, but in another order or without its axes of size 1."""
    x, y = side.shape, other.shape
    if x.spatial_rank == y.spatial_rank > 0 and x.channels_first != y.channels_first:
        layer = {"type": "permute", "layout": y.sample.layout}
        yield inserting(Cause.SWAPPED_AXES, join, layer, position=side.position)
    elif not x.layout and len(x.dims) == len(y.dims) > 2 and x.dims[:-3:-1] == y.dims[-2:]:
        order = (*range(len(x.dims) - 2), len(x.dims) - 1, len(x.dims) - 2)
        transpose = {"type": "transpose", "order": order}
        yield inserting(Cause.SWAPPED_AXES, join, transpose, position=side.position)
    elif 0 < len(x.dims) < len(y.dims) and x.dims in (y.dims[: len(x.dims)], (y.channels,)):
        shape = (0,) * len(x.dims) + (1,) * (y.spatial_rank or len(y.dims) - len(x.dims))
        view = {"type": "view", "shape": shape}
        if not x.layout or not y.layout:
            yield inserting(Cause.MISSING_AXIS, join, view, position=side.position)


def _fitting_table(join: Node, table: Shape, other: Shape) -> tuple[int, ...]:
    """The table's sizes as the other input needs them. Sizes pair up from the last axis."""
    sizes = list(table.dims)
    for position in range(-min(len(table.dims), len(other.dims)), 0):
        if sizes[position] != 1:
            sizes[position] = other.dims[position]
    if isinstance(join.layer, Concat):
        joined = axis_position(join.layer.axis, other) - len(other.dims)
        if -joined <= len(sizes):
            sizes[joined] = table.dims[joined]
    return tuple(sizes)
