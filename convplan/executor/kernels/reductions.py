"""Layers that combine the values along some axes."""

from collections.abc import Callable, Sequence

import numpy as np

from convplan.executor.kernels.base import Array, Fork, Operand, Step, Weights, kernel, on_shown
from convplan.geometry import Dims
from convplan.layers.reductions import ArgExtreme, Cumsum, Normalize, Reduce, TopK, Variance


def _sum(array: Array, axes: Dims) -> Array:
    """Across rows NumPy adds one value at a time, so a long float32 sum would drift."""
    total: Array = array.sum(axes, np.float64 if array.dtype.kind == "f" else None, keepdims=True)
    return total


def _mean(array: Array, axes: Dims) -> Array:
    total = _sum(array, axes)
    return (total / (array.size // total.size)).astype(array.dtype)


def _logsumexp(array: Array, axes: Dims) -> Array:
    largest = array.max(axes, keepdims=True)
    largest[np.isinf(largest)] = 0
    result: Array = np.log(_sum(np.exp(array - largest), axes)) + largest
    return result


_REDUCTIONS: dict[str, Callable[[Array, Dims], Array]] = {
    "reduce_sum": _sum,
    "reduce_mean": _mean,
    "reduce_max": lambda array, axes: array.max(axes, keepdims=True),
    "reduce_min": lambda array, axes: array.min(axes, keepdims=True),
    "reduce_product": lambda array, axes: array.prod(axes, keepdims=True),
    "reduce_any": lambda array, axes: np.asarray(array.any(axes, keepdims=True)),
    "reduce_all": lambda array, axes: np.asarray(array.all(axes, keepdims=True)),
    "logsumexp": _logsumexp,
}


def _reducing(layer: Reduce, x: Operand, function: Callable[[Array, Dims], Array]) -> Step:
    """`function` leaves the axes that it reduces at size 1."""
    positions = x.positions(layer.axis)
    if layer.keep_dims:
        return on_shown([x], lambda array: function(array, positions), x.layout)
    layout = x.layout_without(positions)
    return on_shown([x], lambda array: function(array, positions).squeeze(positions), layout)


@kernel(*_REDUCTIONS, copies=5)
def reduce(layer: Reduce, inputs: Sequence[Operand], weights: Weights) -> Step:
    return _reducing(layer, inputs[0], _REDUCTIONS[layer.type])


@kernel("variance", copies=5)
def variance(layer: Variance, inputs: Sequence[Operand], weights: Weights) -> Step:
    def spread(array: Array, axes: Dims) -> Array:
        distances = array - _mean(array, axes)
        total = _sum(np.square(distances, out=distances), axes)
        return total / max(array.size // total.size - layer.correction, 0)

    return _reducing(layer, inputs[0], spread)


@kernel("argmax", "argmin", copies=2, own_types=[0])
def arg_extreme(layer: ArgExtreme, inputs: Sequence[Operand], weights: Weights) -> Step:
    find = np.argmax if layer.type == "argmax" else np.argmin
    return _reducing(layer, inputs[0], lambda array, axes: find(array, axes[0], keepdims=True))


@kernel("cumsum", copies=4)
def cumsum(layer: Cumsum, inputs: Sequence[Operand], weights: Weights) -> Step:
    x = inputs[0]
    wide = np.float64 if x.dtype.kind == "f" else x.dtype
    return Step(lambda array: array.cumsum(x.axis(layer.axis), wide), x.layout)


@kernel("top_k", copies=5)
def top_k(layer: TopK, inputs: Sequence[Operand], weights: Weights) -> Fork:
    x = inputs[0]
    axis = x.axis(layer.axis)

    def apply(array: Array) -> list[Array]:
        if layer.largest:  # sorted from the far end, so that the first of equal values leads
            order = x.shape[axis] - 1 - np.flip(array, axis).argsort(axis, stable=True)
            indices = order.take(range(-1, -layer.k - 1, -1), axis)
        else:
            indices = array.argsort(axis, stable=True).take(range(layer.k), axis)
        return [np.ascontiguousarray(np.take_along_axis(array, indices, axis)), indices]

    return Fork(apply, [x.layout] * 2)


@kernel("normalize", copies=5)
def normalize(layer: Normalize, inputs: Sequence[Operand], weights: Weights) -> Step:
    x = inputs[0]
    axes = tuple(map(x.axis, x.positions(layer.axis)))

    def apply(array: Array) -> Array:
        norms = _sum(abs(array) ** layer.power, axes) ** (1 / layer.power)
        result: Array = array / np.maximum(norms, layer.epsilon).astype(x.dtype)
        return result

    return Step(apply, x.layout)
