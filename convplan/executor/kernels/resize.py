"""Pad, crop and upsample."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from convplan.executor.kernels.base import Array, ArraySpec, Step, Weights, kernel, spread
from convplan.executor.kernels.pool import shrinking_first
from convplan.executor.kernels.windows import margins
from convplan.geometry import Dims, Pair
from convplan.layers.resize import Crop, Pad, Resize, Upsample

_PAD_MODES: dict[str, Literal["reflect", "wrap", "edge"]] = {
    "reflect": "reflect",
    "circular": "wrap",
    "replicate": "edge",
}
_FILTER_RADII = {"linear": 1, "cubic": 2}


def _target(layer: Resize, inputs: Sequence[ArraySpec]) -> Dims:
    if layer.size:
        return inputs[0].each(layer.size)
    return inputs[1].spatial


def _halves(inner: Dims, outer: Dims) -> list[Pair]:
    gaps = [large - small for small, large in zip(inner, outer, strict=True)]
    if min(gaps) < 0:
        raise ValueError("its input does not allow that size")
    return [(gap // 2, gap - gap // 2) for gap in gaps]


def _pad_widths(layer: Pad, inputs: Sequence[ArraySpec]) -> list[Pair]:
    """What is added before and after each axis of the held array."""
    x = inputs[0]
    if layer.padding is None:
        return [(0, 0), *_halves(x.spatial, _target(layer, inputs)), (0, 0)]
    if layer.axis is None:
        return [(0, 0), *margins(layer.padding, len(x.spatial)), (0, 0)]
    positions, widths = x.positions(layer.axis), [(0, 0)] * len(x.shape)
    for position, pair in zip(positions, margins(layer.padding, len(positions)), strict=True):
        widths[x.axis(position)] = pair
    return widths


@kernel("pad", copies=1)
def pad(layer: Pad, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x, widths = inputs[0], _pad_widths(layer, inputs)

    def apply(array: Array) -> Array:
        if layer.mode == "zeros":
            return np.pad(array, widths, constant_values=layer.value)
        return np.pad(array, widths, _PAD_MODES[layer.mode])

    return Step(lambda array: np.ascontiguousarray(apply(array)), x.layout)


@kernel("crop")
def crop(layer: Crop, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    if layer.margin is None:
        cuts = _halves(_target(layer, inputs), x.spatial)
    else:
        cuts = margins(layer.margin, len(x.spatial))
    kept = [slice(before, -after or None) for before, after in cuts]
    return Step(lambda array: array[:, *kept].copy(), x.layout)


class Taps(NamedTuple):
    """For each tap and each output along one axis: the row that it reads, and its share."""

    rows: Array
    shares: Array | None  # None where one row is taken as it is


def _cubic(distance: Array, a: float) -> Array:
    """Keys's cubic filter, whose slope at a distance of 1 is `a`."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _antialiased(mode: str, centres: Array, ratio: float, n: int) -> Taps:
    """The filter is widened by `ratio`, cut off at the edges, and scaled to add up to 1."""
    widening = max(ratio, 1)
    support = _FILTER_RADII[mode] * widening
    first = np.floor(centres - support + 0.5).clip(0, None)
    rows = first + np.arange(min(2 * math.ceil(support) + 1, n), dtype=centres.dtype)[:, None]
    distance = abs(rows + 0.5 - centres) / widening
    shares = (1 - distance).clip(0, None) if mode == "linear" else _cubic(distance, -0.5)
    shares[rows >= n] = 0
    return Taps(rows, shares / shares.sum(0))


def _taps(layer: Upsample, n: int, size: int, factor: float | None, real: type[Any]) -> Taps:
    """Positions are worked out in the array's own precision, as PyTorch does."""
    index = np.arange(size, dtype=real)
    ratio = real(n) / real(size)
    if factor:
        ratio = real(1 / factor)
    if layer.mode in ("nearest", "nearest_exact"):
        if layer.mode == "nearest_exact":
            index += 0.5
        return Taps((index * ratio).astype(np.float32)[None], None)  # PyTorch's ties are float32's
    if size == n and (layer.mode == "linear" or layer.antialias):  # whatever the factor
        return Taps(index[None], None)
    if layer.align_corners:
        ratio = real(0)
        if size > 1:
            ratio = real(n - 1) / real(size - 1)
    if layer.antialias:
        return _antialiased(layer.mode, (index + 0.5) * ratio, ratio, n)
    positions = (index + 0.5) * ratio - 0.5
    if layer.align_corners:
        positions = index * ratio
    if layer.mode == "linear":
        share, row = np.modf(np.maximum(positions, 0))
        return Taps(np.stack([row, row + 1]), np.stack([1 - share, share]))
    rows = np.floor(positions) + np.arange(-1, 3, dtype=real)[:, None]
    return Taps(rows, _cubic(abs(rows - positions), -0.75))


def _resampled(array: Array, axis: int, taps: Taps) -> Array:
    rows = taps.rows.astype(np.intp)
    result: Array = array.take(rows[0], axis, mode="clip")
    if taps.shares is None:
        return result
    result *= spread(taps.shares[0], axis, array.ndim)
    for own_rows, shares in zip(rows[1:], taps.shares[1:], strict=True):
        term = array.take(own_rows, axis, mode="clip")
        term *= spread(shares, axis, array.ndim)
        result += term
    return result


@kernel("upsample", copies=3)
def upsample(layer: Upsample, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    factors: Sequence[float | None] = x.each(layer.scale)
    if layer.scale is None:
        sizes = _target(layer, inputs)
    else:
        sizes = tuple(int(n * f) for n, f in zip(x.spatial, x.each(layer.scale), strict=True))
    real = np.float64 if x.dtype == np.float64 else np.float32
    rounds = x.dtype.kind != "f" and layer.mode in ("linear", "cubic")
    passes = [
        (axis, _taps(layer, x.shape[axis], size, factors[axis - 1], real))
        for axis, size in shrinking_first(x, sizes)
    ]

    def apply(array: Array) -> Array:
        if rounds:
            array = array.astype(real)
        for axis, taps in passes:
            array = _resampled(array, axis, taps)
        if rounds and x.dtype != bool:
            limits = np.iinfo(x.dtype)
            return array.round().clip(limits.min, limits.max)
        return array

    return Step(apply, x.layout)
