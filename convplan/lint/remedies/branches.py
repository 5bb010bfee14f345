"""Remedies where two branches bring maps of other sizes or channels to a join.

The strides of the two branches tell the causes apart. Where they differ, a stride, an upsampling
or a name is wrong, and a crop would throw most of a map away. Where they agree, borders differ.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from convplan.geometry import Shape, one_or_all
from convplan.graph.nodes import Node, Role, Value
from convplan.layers.activation import Activation
from convplan.layers.conv import Convolution
from convplan.layers.merge import Concat, Elementwise
from convplan.layers.pool import Pool
from convplan.layers.sliding import Sliding
from convplan.lint.causes import (
    REARRANGING,
    channel_source,
    first_input_shape,
    lineage,
    nearby,
    setting_of,
)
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

_LONGEST_BLOCK = 4
"""A branch with more windows than this is a path through the network, not part of one block."""


class JoinInput(NamedTuple):
    """One input of a join, and its layers since it forked from the other."""

    position: int
    tensor: Value
    shape: Shape
    branch: list[Node]

    @property
    def enlarges(self) -> bool:
        return any(node.kind.enlarges for node in self.branch)

    @property
    def windows(self) -> list[Node]:
        return [node for node in self.branch if isinstance(node.layer, Sliding)]


def unlike_branches(join: Node, a: JoinInput, b: JoinInput) -> Iterator[Remedy]:
    if not a.shape.layout or not b.shape.layout or a.shape.spatial_rank != b.shape.spatial_rank:
        return
    if a.shape.channels_first != b.shape.channels_first:
        return
    small, big = sorted((a, b), key=lambda side: math.prod(side.shape.spatial))
    if small.shape.spatial == big.shape.spatial:
        yield from _other_channels(join, a, b)
        return
    if any(side.branch and side.branch[0].type in REARRANGING for side in (a, b)):
        return  # a reshape made these positions, so they have no strides or borders to compare
    factors = _stride_factors(small, big)
    if max(factors) > 1:
        yield from _other_strides(join, small, big, factors)
    else:
        yield from _other_borders(join, small, big)


def _is_sum(join: Node) -> bool:
    return join.type in ("add", "average")


def _other_channels(join: Node, a: JoinInput, b: JoinInput) -> Iterator[Remedy]:
    for side, other in ((a, b), (b, a)):
        if not side.branch and _is_sum(join):
            yield from _later_shortcut(join, side, other)
            if _widens_at_its_end(other, side.shape.channels):
                yield from other_width(other.tensor, side.shape.channels)
            yield _projection(join, side, other, [1])
    for side, other in ((a, b), (b, a)):
        if channel_source(side.tensor).producer in side.branch:
            yield from other_width(side.tensor, other.shape.channels)


def _widens_at_its_end(main: JoinInput, channels: int) -> bool:
    """True if only a branch's last window leaves the width, and is not a bottleneck's 1×1."""
    if len(main.windows) < 2:
        return False
    before, last = main.windows[-2:]
    keeps_width = before.shape is not None and before.shape.channels == channels
    return keeps_width and setting_of(last, "kernel", 1) != 1


def _layer_strides(node: Node, rank: int) -> list[float]:
    """By how much a layer makes each axis coarser. Padding and crops do not count."""
    x, y = first_input_shape(node), node.shape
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


def _stride_factors(small: JoinInput, big: JoinInput) -> list[int]:
    """For each axis, how many times coarser the smaller input is."""
    rank = small.shape.spatial_rank
    factors = [1.0] * rank
    for side, power in ((small, 1), (big, -1)):
        for node in side.branch:
            for axis, stride in enumerate(_layer_strides(node, rank)):
                factors[axis] *= stride**power
    return [max(round(factor), 1) for factor in factors]


def _other_strides(
    join: Node, small: JoinInput, big: JoinInput, factors: list[int]
) -> Iterator[Remedy]:
    is_sum = _is_sum(join)
    is_one_block = len(small.windows) <= _LONGEST_BLOCK and not small.enlarges
    for side, other in ((big, small), (small, big)):
        yield from _skip_of_other_level(join, side, other)
    if is_sum and not big.branch:
        yield from _later_shortcut(join, big, small)
        yield from _shortcut_from_block_input(small, big)
    if is_one_block and len(big.windows) <= _LONGEST_BLOCK:
        yield from _excess_stride(small, big)
        yield from _missing_stride(join, small, big, factors)
    if is_sum and not big.windows and not (small.enlarges or big.enlarges):
        yield _projection(join, big, small, factors)
        return
    for node in reversed(small.branch[-_LONGEST_BLOCK:]):
        if node.type == "conv_transpose" and setting_of(node, "stride") == 1:
            yield setting(Cause.MISSING_STRIDE, node, stride=one_or_all(factors))
    if (not is_one_block or not big.windows) and _just_grown(big.tensor) is None:
        upsampling = Insert(join, small.position, ({"type": "upsample"},), like=big.position)
        yield Remedy(Cause.MISSING_UPSAMPLING, (upsampling,))


def _excess_stride(small: JoinInput, big: JoinInput) -> Iterator[Remedy]:
    """A padded pool whose stride was left to its default, or two strides that should be one."""
    for node in small.windows:
        has_default = setting_of(node, "stride") in (None, setting_of(node, "kernel"))
        is_padded = setting_of(node, "padding") not in (0, "valid")
        if isinstance(node.layer, Pool) and has_default and is_padded:
            yield setting(Cause.MISSING_STRIDE, node, stride=1)
    ours, theirs = (
        [node for node in side.windows if setting_of(node, "stride", 1) != 1]
        for side in (small, big)
    )
    if len(ours) == len(theirs) == 1 and (stride := setting_of(theirs[0], "stride")):
        yield setting(Cause.WRONG_SETTING, ours[0], stride=stride)
    if len(ours) > len(theirs) == 1:
        # A stride on a 1×1 kernel skips rows, so the first wider kernel keeps it.
        _, *others = sorted(ours, key=lambda node: setting_of(node, "kernel", 1) == 1)
        if all(isinstance(node.layer, Convolution) for node in others):
            changes = tuple(SetKeys(node, {"stride": 1}) for node in others)
            yield Remedy(Cause.EXCESS_STRIDE, changes)


def _missing_stride(
    join: Node, small: JoinInput, big: JoinInput, factors: list[int]
) -> Iterator[Remedy]:
    unstrided = [node for node in big.windows if setting_of(node, "stride") == 1]
    # A stride on a 1×1 kernel skips rows, so a wider kernel takes it where there is one.
    unstrided.sort(key=lambda node: setting_of(node, "kernel", 1) == 1)
    for node in unstrided[:1]:
        changes: list[Change] = [SetKeys(node, {"stride": one_or_all(factors)})]
        yield Remedy(Cause.MISSING_STRIDE, tuple(changes))
        if isinstance(join.layer, Elementwise) and big.shape.channels != small.shape.channels:
            for width in other_width(big.tensor, small.shape.channels):
                yield Remedy(Cause.MISSING_STRIDE, (*changes, *width.changes))


def _projection(join: Node, shortcut: JoinInput, main: JoinInput, strides: list[int]) -> Remedy:
    layer: dict[str, object] = {"type": "conv", "filters": main.shape.channels, "kernel": 1}
    if max(strides) > 1:
        layer["stride"] = one_or_all(strides)
    return inserting(Cause.MISSING_PROJECTION, join, layer, position=shortcut.position)


def _later_shortcut(join: Node, shortcut: JoinInput, main: JoinInput) -> Iterator[Remedy]:
    """A shortcut that reaches back over an earlier sum was meant to start after that one."""
    start = None
    for node in main.branch:
        follows_sum = isinstance(node.layer, Activation) and node.inputs[0] is start
        if node.type == join.type or follows_sum:
            start = node.output
    if start is not None and start is not main.tensor:
        yield Remedy(Cause.WRONG_TENSOR, (Rewire(join, shortcut.position, start),))
    if len(main.windows) > _LONGEST_BLOCK:  # it spans several blocks: where does the last begin?
        before = main.branch[: main.branch.index(main.windows[-2])]
        if alike := [node.output for node in before if node.shape == main.shape]:
            yield Remedy(Cause.WRONG_TENSOR, (Rewire(join, shortcut.position, alike[-1]),))


def _shortcut_from_block_input(shortcut: JoinInput, main: JoinInput) -> Iterator[Remedy]:
    """A strided 1×1 convolution that follows the main branch was to run beside it."""
    if len(shortcut.windows) != 1 or setting_of(shortcut.windows[0], "kernel") != 1:
        return
    for tensor in nearby(main.tensor):
        if tensor.shape and tensor.shape.spatial != main.shape.spatial:
            yield Remedy(Cause.WRONG_TENSOR, (Rewire(shortcut.windows[0], 0, tensor),))
            return


def _just_grown(tensor: Value) -> Node | None:
    """The layer that has enlarged a map since the last join, if any has."""
    for source in nearby(tensor):
        if source.producer.kind.enlarges:
            return source.producer
        if len(source.producer.inputs) > 1:
            break
    return None


def _skip_of_other_level(join: Node, skip: JoinInput, path: JoinInput) -> Iterator[Remedy]:
    """A path that has come back up meets the last tensor that had its size on the way down."""
    growing = _just_grown(path.tensor)
    if growing is None:
        return
    for tensor in reversed(lineage(growing.inputs[0])):
        if tensor.shape and tensor.shape.spatial == path.shape.spatial:
            if tensor.role is not Role.INPUT:
                yield Remedy(Cause.WRONG_TENSOR, (Rewire(join, skip.position, tensor),))
            return


def _other_borders(join: Node, small: JoinInput, big: JoinInput) -> Iterator[Remedy]:
    # A residual branch is meant to keep its size, but a skip that is concatenated gets cropped.
    is_skip = isinstance(join.layer, Concat) and small.enlarges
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
        elif isinstance(node.layer, Pool) and setting_of(node, "stride") == 1:
            yield setting(Cause.MISSING_PADDING, node, padding="same")
    crop = Insert(join, big.position, ({"type": "crop"},), like=small.position)
    yield Remedy(Cause.MISSING_CROP, (crop,))
    if is_skip:
        yield from padded
    resize = Insert(join, small.position, ({"type": "upsample"},), like=big.position)
    yield Remedy(Cause.ROUNDING, (resize,))
