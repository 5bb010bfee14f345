"""Dense layers and embeddings."""

import math
from collections.abc import Sequence

import numpy as np

from convplan.executor.kernels.base import BLOCK, Array, Operand, Step, Weights, kernel
from convplan.executor.kernels.conv import kernel_weights, with_bias
from convplan.layers.dense import Dense, Embedding


class BadToken(Exception):
    """The data is at fault, not the plan. The message reads on from the layer's name."""


def token_limit(layer: Embedding, dtype: np.dtype[np.floating]) -> int:
    """Ids travel as floats like all values, so each must be one that a float holds exactly."""
    return min(layer.vocabulary, 2 << np.finfo(dtype).nmant)


@kernel("dense")
def dense(layer: Dense, inputs: Sequence[Operand], weights: Weights) -> Step:
    x = inputs[0]
    axis = x.axis(layer.axis or "C")
    features, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
    shape = (*x.shape[:axis], layer.units, *x.shape[axis + 1 :])
    matrix = kernel_weights(x, weights, (features, layer.units), features)
    if inner == 1:
        step = Step(lambda array: (array.reshape(-1, features) @ matrix).reshape(shape), x.layout)
        return with_bias(layer, step, weights, shape[: axis + 1])
    bias = weights("bias", (layer.units,), -0.1, 0.1) if layer.bias else None

    def apply(array: Array) -> Array:
        result: Array = matrix.T @ array.reshape(-1, features, inner)
        if bias is not None:
            result += bias[:, None]
        return result.reshape(shape)

    return Step(apply, x.layout)


@kernel("embedding")
def embedding(layer: Embedding, inputs: Sequence[Operand], weights: Weights) -> Step:
    table = weights("table", (layer.vocabulary, layer.dim), -1.0, 1.0)
    limit = token_limit(layer, table.dtype)

    def apply(array: Array) -> Array:
        result = np.empty((array.size, layer.dim), table.dtype)
        for start in range(0, array.size, BLOCK):
            values = array.ravel()[start : start + BLOCK]
            ids = values.astype(np.intp)
            if (wrong := (ids != values) | (ids < 0) | (ids >= limit)).any():
                raise BadToken(
                    f"needs token ids, whole numbers from 0 to {limit - 1:,}, "
                    f"but gets {values[wrong][0]:.10g}"
                )
            table.take(ids, 0, result[start : start + BLOCK], "clip")  # "raise" would copy twice
        return result.reshape(*array.shape[:-1], layer.dim)

    return Step(apply, inputs[0].layout)
