"""Products of two tensors."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from convplan.executor.kernels.base import Array, ArraySpec, Step, Weights, kernel, on_shown
from convplan.layers.products import Einsum, Matmul


def _product(a: Array, b: Array) -> Array:
    result: Array
    if a.ndim > 2 and b.ndim == 2:  # one large product is quicker than many small ones
        result = a.reshape(-1, a.shape[-1]) @ b
        return result.reshape(*a.shape[:-1], -1)
    result = a @ b
    return result


@kernel("matmul", copies=2)
def matmul(layer: Matmul, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    return on_shown(inputs, _product, "")


@kernel("einsum", copies=4)
def einsum(layer: Einsum, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    return on_shown(inputs, partial(np.einsum, layer.equation.replace(" ", ""), optimize=True), "")
