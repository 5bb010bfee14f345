"""Dense layers and embeddings."""

import math
from collections.abc import Sequence

import numpy as np

from convplan.executor.kernels.base import (
    BLOCK,
    Array,
    ArraySpec,
    Step,
    Weights,
    as_indices,
    kernel,
)
from convplan.executor.kernels.conv import kernel_weights, with_bias
from convplan.layers.dense import Dense, Embedding


@kernel("dense")
def dense(layer: Dense, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    axis = x.axis(layer.axis or "C")
    features, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
    shape = (*x.shape[:axis], layer.units, *x.shape[axis + 1 :])
    matrix = kernel_weights(x, weights, (features, layer.units), features)
    if inner == 1:
        step = Step(lambda array: (array.reshape(-1, features) @ matrix).reshape(shape), x.layout)
        return with_bias(layer, step, weights, shape[: axis + 1])
    bias = None
    if layer.bias:
        bias = weights("bias", (layer.units,), -0.1, 0.1)

    def apply(array: Array) -> Array:
        result: Array = matrix.T @ array.reshape(-1, features, inner)
        if bias is not None:
            result += bias[:, None]
        return result.reshape(shape)

    return Step(apply, x.layout)


@kernel("embedding", own_types=[0])
def embedding(layer: Embedding, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    table = weights("table", (layer.vocabulary, layer.dim), -1.0, 1.0)
    positions = x.shape[:-1] if x.layout else x.shape
    limit = layer.vocabulary
    if x.dtype.kind == "f":  # above this, a float may already have been rounded to another id
        limit = min(limit, 2 << np.finfo(x.dtype).nmant)

    def apply(array: Array) -> Array:
        result = np.empty((array.size, layer.dim), table.dtype)
        for start in range(0, array.size, BLOCK):
            part = slice(start, start + BLOCK)
            ids = as_indices(array.ravel()[part], x, range(limit), "token ids")
            table.take(ids, 0, result[part], "clip")  # "raise" would copy twice
        return result.reshape(*positions, layer.dim)

    return Step(apply, x.layout)
