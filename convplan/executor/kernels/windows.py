"""Sliding windows as strided views, a tile of outputs at a time so that memory stays bounded."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from convplan.executor.kernels.base import Array, ArraySpec
from convplan.geometry import Dims, Pair
from convplan.values import Margins

TILE = 2**18
"""The values in the windows of one tile."""
MOST_KEPT = 2048
"""Up to so many tiles are worked out once for all passes; more would cost too much memory."""

Box = tuple[slice, ...]
Tile = tuple[Box, Callable[[Array], Array]]


class AxisWindows(NamedTuple):
    """The windows along one axis."""

    size: int  # of the input
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    overhang: bool = False

    @property
    def starts(self) -> range:
        """Where each window begins; the padding lies below 0."""
        last = self.size - 1 + self.after - (self.kernel - 1) * self.dilation
        if self.overhang:
            last = min(last + self.stride - 1, self.size - 1)
        return range(-self.before, last + 1, self.stride)


def margins(padding: Margins, axes: int) -> list[Pair]:
    """What is added before and after each of so many axes."""
    if not isinstance(padding, tuple):
        return [(padding, padding)] * axes
    return [side if isinstance(side, tuple) else (side, side) for side in padding]


def _named_margin(word: str, size: int, reach: int, stride: int) -> Pair:
    """`reach` is the distance from a window's first tap to its last."""
    if word == "same":
        missing = max(range(0, size, stride)[-1] + reach - (size - 1), 0)
        return missing // 2, (missing + 1) // 2
    return {
        "valid": (0, 0),
        "half": (reach // 2, reach // 2),
        "causal": (reach, 0),
        "full": (reach, reach),
    }[word]


def axes_of(
    x: ArraySpec,
    kernel: int | Dims,
    stride: int | Dims,
    dilation: int | Dims,
    padding: Margins | str,
    overhang: bool = False,
) -> list[AxisWindows]:
    bare = list(zip(x.spatial, x.each(kernel), x.each(stride), x.each(dilation), strict=True))
    if isinstance(padding, str):
        pads = [_named_margin(padding, n, (k - 1) * d, s) for n, k, s, d in bare]
    else:
        pads = margins(padding, len(bare))
    return [AxisWindows(*axis, *pad, overhang) for axis, pad in zip(bare, pads, strict=True)]


def output_shape(x: ArraySpec, axes: Sequence[AxisWindows], channels: int) -> Dims:
    if not all(axis.starts for axis in axes):
        raise ValueError("no window fits its input")
    return (x.shape[0], *(len(axis.starts) for axis in axes), channels)


def boxes(sizes: Dims, most: int) -> Iterator[Box]:
    """Cut a grid into contiguous boxes of about equal size, each of at most `most` positions."""
    steps = []
    for size in reversed(sizes):
        parts = -(-size // max(most, 1))
        steps.append(-(-size // parts))
        most //= size
    return product(
        *(
            [slice(start, min(start + step, size)) for start in range(0, size, step)]
            for size, step in zip(sizes, reversed(steps), strict=True)
        )
    )


def source_rows(positions: Array, size: int, mode: str) -> Array:
    """The row of the input that stands at each position, inside it or in its padding."""
    if mode == "circular":
        return positions % size
    if mode == "reflect":
        positions = size - 1 - abs(size - 1 - abs(positions))
    return positions.clip(0, size - 1)


def tiles(
    x: ArraySpec, spatial: Sequence[AxisWindows], most: int, mode: str = "zeros", fill: float = 0.0
) -> Callable[[], Iterable[Tile]]:
    """Boxes of at most `most` outputs, each with the function that views its windows.

    A view's axes are the batch, the output's spatial axes, the kernel's, and the channels.
    """
    axes = [AxisWindows(x.shape[0]), *spatial]
    sizes = tuple(len(axis.starts) for axis in axes)

    def each() -> Iterator[Tile]:
        return ((box, _viewer(x, axes, box, mode, fill)) for box in boxes(sizes, most))

    kept = list(islice(each(), MOST_KEPT + 1))
    if len(kept) > MOST_KEPT:
        return each
    return lambda: kept


def _viewer(
    x: ArraySpec, axes: Sequence[AxisWindows], box: Box, mode: str, fill: float
) -> Callable[[Array], Array]:
    starts = [axis.starts[part] for axis, part in zip(axes, box, strict=True)]
    spans = [
        range(own[0], own[-1] + (axis.kernel - 1) * axis.dilation + 1)
        for axis, own in zip(axes, starts, strict=True)
    ]
    shape = (*map(len, starts), *(axis.kernel for axis in axes[1:]), x.channels)
    inside = [range(max(s.start, 0), min(s.stop, a.size)) for a, s in zip(axes, spans, strict=True)]

    def strides_in(source: Dims) -> tuple[list[int], Dims]:
        steps = [x.dtype.itemsize * math.prod(source[a + 1 :]) for a in range(len(axes))]
        moves = [step * axis.stride for axis, step in zip(axes, steps, strict=True)]
        taps = [step * axis.dilation for axis, step in zip(axes, steps, strict=True)]
        strides = zip((*moves, *taps[1:], x.dtype.itemsize), shape, strict=True)
        # A stride that is never taken may be too large for NumPy.
        return steps, tuple(stride if size > 1 else 0 for stride, size in strides)

    if inside == spans:
        steps, strides = strides_in(x.shape)
        offset = sum(step * span.start for step, span in zip(steps, spans, strict=True))
        return lambda array: np.ndarray(shape, x.dtype, array, offset, strides)

    padded = (*map(len, spans), x.channels)
    if mode != "zeros" or not all(inside) or math.prod(padded) > math.prod(shape) + TILE:
        return lambda array: _picked(array, axes, starts, mode, fill)

    _, strides = strides_in(padded)
    source = tuple(slice(rows.start, rows.stop) for rows in inside)
    target = tuple(
        slice(rows.start - span.start, rows.stop - span.start)
        for rows, span in zip(inside, spans, strict=True)
    )

    def view(array: Array) -> Array:
        patch = np.full(padded, fill, x.dtype) if fill else np.zeros(padded, x.dtype)
        patch[target] = array[source]
        return np.ndarray(shape, x.dtype, patch, 0, strides)

    return view


def _picked(
    array: Array, axes: Sequence[AxisWindows], starts: Sequence[range], mode: str, fill: float
) -> Array:
    """Windows gathered tap by tap: slower, but good for any padding, however wide."""
    rank, rows, outside = len(axes), [], np.False_
    for a, (axis, own) in enumerate(zip(axes, starts, strict=True)):
        shape = [1] * (2 * rank)
        shape[a], shape[rank + a] = len(own), axis.kernel
        taps = np.arange(axis.kernel) * axis.dilation
        positions = np.add.outer(np.arange(own.start, own.stop, own.step), taps).reshape(shape)
        rows.append(source_rows(positions, axis.size, mode))
        outside = outside | (rows[-1] != positions)
    windows: Array = np.ascontiguousarray(array[tuple(rows)])
    if mode == "zeros":
        windows[outside] = fill
    return windows.squeeze(rank)
