"""Pad, crop and upsample."""

from collections.abc import Sequence

import numpy as np

from convplan.executor.kernels.base import Array, Operand, Step, Weights, kernel, spread
from convplan.executor.kernels.pool import shrinking_first
from convplan.executor.kernels.windows import margins
from convplan.geometry import Dims, Pair
from convplan.layers.resize import Crop, Pad, Resize, Upsample


def _target(layer: Resize, inputs: Sequence[Operand]) -> Dims:
    return inputs[0].each(layer.size) if layer.size else inputs[1].spatial


def _halves(inner: Dims, outer: Dims) -> list[Pair]:
    gaps = [large - small for small, large in zip(inner, outer, strict=True)]
    if min(gaps) < 0:
        raise ValueError("its input does not allow that size")
    return [(gap // 2, gap - gap // 2) for gap in gaps]


@kernel("pad", copies=1)
def pad(layer: Pad, inputs: Sequence[Operand], weights: Weights) -> Step:
    x = inputs[0]
    if layer.padding is None:
        widths = [(0, 0), *_halves(x.spatial, _target(layer, inputs)), (0, 0)]
    else:
        widths = [(0, 0), *margins(layer.padding, x), (0, 0)]

    def apply(array: Array) -> Array:
        if layer.mode == "zeros":
            return np.pad(array, widths, constant_values=layer.value)
        if layer.mode == "reflect":
            return np.pad(array, widths, "reflect")
        return np.pad(array, widths, "wrap" if layer.mode == "circular" else "edge")

    return Step(lambda array: np.ascontiguousarray(apply(array)), x.layout)


@kernel("crop")
def crop(layer: Crop, inputs: Sequence[Operand], weights: Weights) -> Step:
    x = inputs[0]
    if layer.margin is None:
        cuts = _halves(_target(layer, inputs), x.spatial)
    else:
        cuts = margins(layer.margin, x)
    kept = [slice(before, -after or None) for before, after in cuts]
    return Step(lambda array: array[:, *kept].copy(), x.layout)


def _resample(layer: Upsample, array: Array, axis: int, size: int, factor: float | None) -> Array:
    """Positions are worked out in the array's own precision, as PyTorch does."""
    n, real = array.shape[axis], array.dtype.type
    index, ratio = np.arange(size, dtype=real), real(1 / factor) if factor else real(n) / real(size)

    def rows_at(positions: Array) -> Array:
        rows: Array = array.take(positions.astype(np.intp), axis, mode="clip")
        return rows

    if layer.mode != "linear":
        positions = (index + 0.5 * (layer.mode == "nearest_exact")) * ratio
        return rows_at(positions.astype(np.float32))  # PyTorch breaks ties in float32
    if size == n:  # whatever the factor
        return array.copy()
    if layer.align_corners:
        positions = index * (real(n - 1) / real(max(size - 1, 1)))
    else:
        positions = np.maximum((index + 0.5) * ratio - 0.5, 0)
    share, rows = np.modf(positions)
    low, high = rows_at(rows), rows_at(rows + 1)
    low *= spread(1 - share, axis, array.ndim)
    high *= spread(share, axis, array.ndim)
    low += high
    return low


@kernel("upsample", copies=3)
def upsample(layer: Upsample, inputs: Sequence[Operand], weights: Weights) -> Step:
    x = inputs[0]
    factors: Sequence[float | None] = x.each(layer.scale)
    if layer.scale is None:
        sizes = _target(layer, inputs)
    else:
        sizes = tuple(int(n * f) for n, f in zip(x.spatial, x.each(layer.scale), strict=True))

    def apply(array: Array) -> Array:
        for axis, size in shrinking_first(x, sizes):
            array = _resample(layer, array, axis, size, factors[axis - 1])
        return array

    return Step(apply, x.layout)
