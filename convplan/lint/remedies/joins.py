"""Remedies where the inputs of a join differ.

The strides of the two branches tell the causes apart. Where they differ, a stride, an upsampling
or a name is wrong, and a crop would throw most of a map away. Where they agree, borders differ.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from convplan.geometry import Shape, one_or_all
from convplan.graph.graph import Failure, Graph
from convplan.graph.nodes import Node, Role, Value
from convplan.layers.activation import Activation
from convplan.layers.base import axis_position
from convplan.layers.conv import Convolution
from convplan.layers.merge import Concat, Elementwise
from convplan.layers.pool import Pool
from convplan.layers.sliding import Sliding
from convplan.lint.causes import branches, channel_source, lineage, nearby
from convplan.lint.changes import (
    Cause,
    Change,
    Insert,
    Remedy,
    Rewire,
    SetKeys,
    inserting,
    setting,
)
from convplan.lint.remedies.channels import other_width
from convplan.lint.remedies.windows import padded_convolutions

_MOST_INPUTS = 8
_LONGEST_BLOCK = 4
"""A branch with more windows than this is a path through the network, not part of one block."""


class _Side(NamedTuple):
    """One input of a join, and its layers since it forked from the other."""

    position: int
    tensor: Value
    shape: Shape
    branch: list[Node]

    @property
    def windows(self) -> list[Node]:
        return [node for node in self.branch if isinstance(node.layer, Sliding)]


def table_behind(tensor: Value) -> Node | None:
    """The learned or constant tensor that arrives here, with its sizes as they are."""
    for source in nearby(tensor):
        if not source.shape or not tensor.shape or source.shape.dims != tensor.shape.dims:
            break
        if source.producer.type in ("parameter", "constant"):
            return source.producer
        if len(source.producer.inputs) != 1:
            break
    return None


def wrong_join(graph: Graph, failure: Failure) -> Iterator[Remedy]:
    node, shapes = failure.node, failure.shapes
    if node.type in ("attention", "dot_product_attention", "lstm", "gru", "rnn"):
        return  # their inputs play different parts, and are not meant to be alike
    if isinstance(node.layer, Elementwise) and _is_gate(shapes):
        yield setting(Cause.MISSING_AXIS, node, broadcast=True)
    for position in range(1, min(len(node.inputs), _MOST_INPUTS)):
        if shapes[position] != shapes[0]:
            first, second = branches([node.inputs[0], node.inputs[position]])
            a = _Side(0, node.inputs[0], shapes[0], first)
            b = _Side(position, node.inputs[position], shapes[position], second)
            yield from _for_pair(graph, node, a, b)


def _is_gate(shapes: Sequence[Shape]) -> bool:
    """True if one input has a value for each channel, or one channel for each position."""
    return any(x.sample.size == x.channels or x.channels == 1 for x in shapes) and any(
        x.spatial_rank and x.channels > 1 for x in shapes
    )


def _for_pair(graph: Graph, join: Node, a: _Side, b: _Side) -> Iterator[Remedy]:
    for side, other in ((b, a), (a, b)):
        yield from _unread_tensors(graph, join, side)
        yield from _rearranged(join, side, other)
        if table := table_behind(side.tensor):
            shape = _fitting_table(join, side.shape, other.shape)
            yield setting(Cause.TABLE_SIZE, table, shape=shape)
            return
    if not a.shape.layout or not b.shape.layout or a.shape.spatial_rank != b.shape.spatial_rank:
        return
    if a.shape.channels_first != b.shape.channels_first:
        return
    small, big = sorted((a, b), key=lambda side: math.prod(side.shape.spatial))
    if small.shape.spatial == big.shape.spatial:
        yield from _other_channels(join, a, b)
        return
    factors = _stride_factors(small, big)
    if max(factors) > 1:
        yield from _other_strides(join, small, big, factors)
    else:
        yield from _other_borders(join, small, big)


def _unread_tensors(graph: Graph, join: Node, side: _Side) -> Iterator[Remedy]:
    """A layer that is made from this input and that nothing reads was meant in its place."""
    used = {tensor for node in graph.nodes for tensor in node.operands} | {*graph.outputs.values()}
    for node in graph.nodes:
        if node is join:
            return
        if node.shape and node.output not in used and side.tensor in nearby(node.output):
            yield Remedy(Cause.WRONG_TENSOR, (Rewire(join, side.position, node.output),))


def _rearranged(join: Node, side: _Side, other: _Side) -> Iterator[Remedy]:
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


def _other_channels(join: Node, a: _Side, b: _Side) -> Iterator[Remedy]:
    if isinstance(join.layer, Concat) and join.layer.axis != "C":
        yield setting(Cause.WRONG_AXIS, join, axis="C")
    for side, other in ((a, b), (b, a)):
        if not side.branch and isinstance(join.layer, Elementwise):
            yield from _later_shortcut(join, side, other)
            yield _projection(join, side, other, [1])
    for side, other in ((a, b), (b, a)):
        if channel_source(side.tensor).producer in side.branch:
            yield from other_width(side.tensor, other.shape.channels)


def _layer_strides(node: Node, rank: int) -> list[float]:
    """By how much a layer makes each axis coarser. Padding and crops do not count."""
    x, y = node.inputs[0].shape if node.inputs else None, node.shape
    if y is None or node.type in ("pad", "crop", "slice", "concat"):
        return [1] * rank
    if x is None or x.spatial_rank != rank:  # the branch starts here, at a size of its own
        return [1 / size for size in y.spatial]
    if node.like:  # the branch follows the tensor that gives the size
        return [1] * rank
    if not isinstance(node.layer, Sliding):
        return [before / after for before, after in zip(x.spatial, y.spatial, strict=True)]
    if node.type == "conv_transpose":
        return [1 / window.stride for window in node.layer.windows(x)]
    return [window.stride for window in node.layer.windows(x)]


def _stride_factors(small: _Side, big: _Side) -> list[int]:
    """For each axis, how many times coarser the smaller input is."""
    rank = small.shape.spatial_rank
    factors = [1.0] * rank
    for side, power in ((small, 1), (big, -1)):
        for node in side.branch:
            for axis, stride in enumerate(_layer_strides(node, rank)):
                factors[axis] *= stride**power
    return [max(round(factor), 1) for factor in factors]


def _grows(node: Node) -> bool:
    return node.type in ("upsample", "conv_transpose", "pixel_shuffle")


def _other_strides(join: Node, small: _Side, big: _Side, factors: list[int]) -> Iterator[Remedy]:
    is_sum = not isinstance(join.layer, Concat)
    is_one_block = len(small.windows) <= _LONGEST_BLOCK and not any(map(_grows, small.branch))
    for side, other in ((big, small), (small, big)):
        yield from _skip_of_other_level(join, side, other)
    if is_sum and not big.branch:
        yield from _later_shortcut(join, big, small)
    if is_one_block and 0 < len(big.windows) <= _LONGEST_BLOCK:
        yield from _missing_stride(join, small, big, factors)
    if is_sum and not big.windows and not any(map(_grows, [*small.branch, *big.branch])):
        yield _projection(join, big, small, factors)
        return
    for node in reversed(small.branch[-_LONGEST_BLOCK:]):
        if node.type == "conv_transpose" and getattr(node.layer, "stride", None) == 1:
            yield setting(Cause.MISSING_STRIDE, node, stride=one_or_all(factors))
    if not is_one_block or not big.windows:
        upsampling = Insert(join, small.position, ({"type": "upsample"},), like=big.position)
        yield Remedy(Cause.MISSING_UPSAMPLING, (upsampling,))


def _missing_stride(join: Node, small: _Side, big: _Side, factors: list[int]) -> Iterator[Remedy]:
    unstrided = [node for node in big.windows if getattr(node.layer, "stride", None) == 1]
    # A stride on a 1×1 kernel skips rows, so a wider kernel takes it where there is one.
    unstrided.sort(key=lambda node: getattr(node.layer, "kernel", 1) == 1)
    for node in unstrided[:1]:
        changes: list[Change] = [SetKeys(node, {"stride": one_or_all(factors)})]
        yield Remedy(Cause.MISSING_STRIDE, tuple(changes))
        if isinstance(join.layer, Elementwise) and big.shape.channels != small.shape.channels:
            for width in other_width(big.tensor, small.shape.channels):
                yield Remedy(Cause.MISSING_STRIDE, (*changes, *width.changes))


def _projection(join: Node, shortcut: _Side, main: _Side, strides: list[int]) -> Remedy:
    layer: dict[str, object] = {"type": "conv", "filters": main.shape.channels, "kernel": 1}
    if max(strides) > 1:
        layer["stride"] = one_or_all(strides)
    return inserting(Cause.MISSING_PROJECTION, join, layer, position=shortcut.position)


def _later_shortcut(join: Node, shortcut: _Side, main: _Side) -> Iterator[Remedy]:
    """A shortcut that reaches back over an earlier sum was meant to start after that one."""
    start = None
    for node in main.branch:
        follows_sum = isinstance(node.layer, Activation) and node.inputs[0] is start
        if node.type == join.type or follows_sum:
            start = node.output
    if start is not None and start is not main.tensor:
        yield Remedy(Cause.WRONG_TENSOR, (Rewire(join, shortcut.position, start),))


def _skip_of_other_level(join: Node, skip: _Side, path: _Side) -> Iterator[Remedy]:
    """A path that has come back up meets the last tensor that had its size on the way down."""
    recent = []
    for tensor in nearby(path.tensor):
        if len(tensor.producer.inputs) > 1:
            break
        recent.append(tensor.producer)
    growing = next(filter(_grows, recent), None)
    if growing is None:
        return
    for tensor in reversed(lineage(growing.inputs[0])):
        if tensor.shape and tensor.shape.spatial == path.shape.spatial:
            if tensor.role is not Role.INPUT:
                yield Remedy(Cause.WRONG_TENSOR, (Rewire(join, skip.position, tensor),))
            return


def _other_borders(join: Node, small: _Side, big: _Side) -> Iterator[Remedy]:
    # A residual branch is meant to keep its size, but a skip that is concatenated gets cropped.
    is_skip = isinstance(join.layer, Concat) and not big.windows
    padded = [remedy for side in (small, big) for remedy in padded_convolutions(side.branch)]
    if not is_skip:
        yield from padded
    pools = [node for node in small.branch + big.branch if isinstance(node.layer, Pool)]
    for pool in pools[-2:]:
        yield setting(Cause.ROUNDING, pool, ceil_mode=not getattr(pool.layer, "ceil_mode", False))
    for node in small.branch[-_LONGEST_BLOCK:]:
        if isinstance(node.layer, Convolution) and node.type == "conv_transpose":
            missing = [m - n for m, n in zip(big.shape.spatial, small.shape.spatial, strict=True)]
            yield setting(Cause.ROUNDING, node, output_padding=one_or_all(missing))
        elif isinstance(node.layer, Pool) and node.layer.stride == 1:
            yield setting(Cause.MISSING_PADDING, node, padding="same")
    crop = Insert(join, big.position, ({"type": "crop"},), like=small.position)
    yield Remedy(Cause.MISSING_CROP, (crop,))
    if is_skip:
        yield from padded
    resize = Insert(join, small.position, ({"type": "upsample"},), like=big.position)
    yield Remedy(Cause.ROUNDING, (resize,))
