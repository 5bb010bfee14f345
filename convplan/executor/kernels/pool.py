"""Pools: sliding, global and adaptive."""

import math
from collections.abc import Sequence

import numpy as np

from convplan.executor.kernels.base import Array, ArraySpec, Step, Weights, along, kernel, spread
from convplan.executor.kernels.rows import mean, reduced
from convplan.executor.kernels.windows import TILE, AxisWindows, axes_of, output_shape, tiles
from convplan.geometry import Dims
from convplan.layers.pool import AdaptivePool, AvgPool, GlobalPool, MaxPool

FEW_TAPS = 32
"""Up to here, a pass over the tile for each tap is quicker than NumPy's reduction."""


def _fold(combine: np.ufunc, windows: Array, axis: int, out: Array | None) -> Array:
    """Combine the taps along one of the kernel's axes."""
    size = windows.shape[axis]
    if 2 <= size <= FEW_TAPS:
        result: Array = combine(windows[along(axis, 0)], windows[along(axis, 1)], out=out)
        for tap in range(2, size):
            combine(result, windows[along(axis, tap)], out=result)
    else:
        result = combine.reduce(windows, axis, out=out)
    return result


def _sliding(x: ArraySpec, axes: Sequence[AxisWindows], combine: np.ufunc, fill: float) -> Step:
    shape, rank = output_shape(x, axes, x.channels), len(axes)
    window = math.prod(axis.kernel for axis in axes) * x.channels
    parts = tiles(x, axes, TILE // window, fill=fill)

    def apply(array: Array) -> Array:
        result = np.empty(shape, x.dtype)
        for box, view in parts():
            windows = view(array)
            for _ in range(rank - 1):
                windows = _fold(combine, windows, rank + 1, None)
            _fold(combine, windows, rank + 1, result[box])
        return result

    return Step(apply, x.layout)


@kernel("max_pool")
def max_pool(layer: MaxPool, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x, stride = inputs[0], layer.stride or layer.kernel
    axes = axes_of(x, layer.kernel, stride, layer.dilation, layer.padding, layer.ceil_mode)
    if x.dtype.kind == "f":
        return _sliding(x, axes, np.maximum, -math.inf)
    if x.dtype == bool:
        return _sliding(x, axes, np.maximum, 0)
    return _sliding(x, axes, np.maximum, np.iinfo(x.dtype).min)


def _counted(axis: AxisWindows, with_padding: bool, dtype: np.dtype[np.floating]) -> Array:
    """How many values each window averages. An overhang never counts."""
    low, high = 0, axis.size
    if with_padding:
        low, high = -axis.before, axis.size + axis.after
    starts = np.arange(axis.starts.start, axis.starts.stop, axis.stride)
    return (np.minimum(starts + axis.kernel, high) - np.maximum(starts, low)).astype(dtype)


@kernel("avg_pool", copies=1)
def avg_pool(layer: AvgPool, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x, stride = inputs[0], layer.stride or layer.kernel
    axes = axes_of(x, layer.kernel, stride, 1, layer.padding, layer.ceil_mode)
    sums, divisors = _sliding(x, axes, np.add, 0.0), np.ones((), x.dtype)
    for a, axis in enumerate(axes, 1):
        divisors = divisors * spread(_counted(axis, layer.counts_padding, x.dtype), a, len(x.shape))
    if divisors.min() == divisors.max():
        divisors = divisors.min()

    def apply(array: Array) -> Array:
        result = sums.apply(array)
        result /= divisors
        return result

    return Step(apply, x.layout)


def _pooled(layer: GlobalPool | AdaptivePool, array: Array, axes: Dims) -> Array:
    if "avg" in layer.type:
        return mean(array, axes)
    return reduced(np.maximum, array, axes)


@kernel("global_avg_pool", "global_max_pool", copies=1)
def global_pool(layer: GlobalPool, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    axes = tuple(range(1, len(x.shape) - 1))
    if layer.keep_dims:
        return Step(lambda array: _pooled(layer, array, axes), x.layout)
    return Step(lambda array: _pooled(layer, array, axes).squeeze(axes), x.behind_batch("C"))


def _pool_along(layer: AdaptivePool, array: Array, axis: int, size: int) -> Array:
    """An adaptive pool along one axis, a window at a time."""
    n, pooled = array.shape[axis], []
    for index in range(size):
        window = array[along(axis, slice(index * n // size, -(-(index + 1) * n // size)))]
        pooled.append(_pooled(layer, window, (axis,)))
    return np.concatenate(pooled, axis)


@kernel("adaptive_avg_pool", "adaptive_max_pool", copies=3)
def adaptive_pool(layer: AdaptivePool, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]

    def apply(array: Array) -> Array:
        result = array
        for axis, size in shrinking_first(x, x.each(layer.size)):
            if size != x.shape[axis]:
                result = _pool_along(layer, result, axis, size)
        if result is array:
            return array.copy()
        return np.ascontiguousarray(result)

    return Step(apply, x.layout)


def shrinking_first(x: ArraySpec, sizes: Sequence[int]) -> list[tuple[int, int]]:
    """The spatial axes and their new sizes, in the order that keeps the array smallest."""
    return sorted(enumerate(sizes, 1), key=lambda change: change[1] / x.shape[change[0]])
