"""Layers that combine the values along some axes."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from convplan.executor.kernels.base import (
    Array,
    ArraySpec,
    Fork,
    Step,
    Weights,
    held,
    kernel,
    shown,
)
from convplan.executor.kernels.rows import mean, reduced
from convplan.geometry import Dims
from convplan.layers.reductions import ArgExtreme, Cumsum, Normalize, Reduce, TopK, Variance

Reduction = Callable[[Array, Dims], Array]
"""Takes a held array and some of its axes, and leaves those at size 1."""


def _logsumexp(array: Array, axes: Dims) -> Array:
    largest = reduced(np.maximum, array, axes)
    largest[np.isinf(largest)] = 0
    result: Array = np.log(reduced(np.add, np.exp(array - largest), axes)) + largest
    return result


_REDUCTIONS: dict[str, Reduction] = {
    "reduce_sum": partial(reduced, np.add),
    "reduce_mean": mean,
    "reduce_max": partial(reduced, np.maximum),
    "reduce_min": partial(reduced, np.minimum),
    "reduce_product": partial(reduced, np.multiply),
    "reduce_any": partial(reduced, np.logical_or),
    "reduce_all": partial(reduced, np.logical_and),
    "logsumexp": _logsumexp,
}
_FINDERS = {"argmax": np.argmax, "argmin": np.argmin}


def _reducing(layer: Reduce, x: ArraySpec, function: Reduction) -> Step:
    positions = x.positions(layer.axis)
    axes, layout = tuple(map(x.axis, positions)), x.layout_without(positions)
    if layer.keep_dims:
        return Step(lambda array: function(array, axes), x.layout)
    return Step(
        lambda array: held(shown(function(array, axes), x.layout).squeeze(positions), layout),
        layout,
    )


@kernel(*_REDUCTIONS, copies=5)
def reduce(layer: Reduce, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    return _reducing(layer, inputs[0], _REDUCTIONS[layer.type])


@kernel("variance", copies=5)
def variance(layer: Variance, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    def spread(array: Array, axes: Dims) -> Array:
        distances = array - mean(array, axes)
        total = reduced(np.add, np.square(distances, out=distances), axes)
        return total / max(array.size // total.size - layer.correction, 0)

    return _reducing(layer, inputs[0], spread)


@kernel(*_FINDERS, copies=2, own_types=[0])
def arg_extreme(layer: ArgExtreme, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    find = _FINDERS[layer.type]
    return _reducing(layer, inputs[0], lambda array, axes: find(array, axes[0], keepdims=True))


@kernel("cumsum", copies=4)
def cumsum(layer: Cumsum, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    wide = np.float64 if x.dtype.kind == "f" else x.dtype
    return Step(lambda array: array.cumsum(x.axis(layer.axis), wide), x.layout)


def _ranked(rows: Array, largest: bool) -> Array:
    """The positions in each row, best first. Of equal values, the first leads."""
    if not largest:
        return rows.argsort(stable=True)
    positions: Array = rows.shape[1] - 1 - rows[:, ::-1].argsort(stable=True)
    return positions[:, ::-1]


@kernel("top_k", copies=12)
def top_k(layer: TopK, inputs: Sequence[ArraySpec], weights: Weights) -> Fork:
    x = inputs[0]
    axis = x.axis(layer.axis)

    def apply(array: Array) -> list[Array]:
        moved = array.swapaxes(axis, -1)
        rows = np.ascontiguousarray(moved).reshape(-1, x.shape[axis])
        positions = _ranked(rows, layer.largest)[:, : layer.k]
        both = np.take_along_axis(rows, positions, 1), positions
        return [part.reshape(*moved.shape[:-1], -1).swapaxes(axis, -1).copy() for part in both]

    return Fork(apply, [x.layout] * 2)


@kernel("normalize", copies=5)
def normalize(layer: Normalize, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    axes = tuple(map(x.axis, x.positions(layer.axis)))

    def apply(array: Array) -> Array:
        norms = reduced(np.add, abs(array) ** layer.power, axes) ** (1 / layer.power)
        result: Array = array / np.maximum(norms, layer.epsilon)
        return result

    return Step(apply, x.layout)
