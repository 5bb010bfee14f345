"""Layers that hold a tensor."""

import math
from collections.abc import Sequence

import numpy as np

from convplan.executor.kernels.base import Array, ArraySpec, Step, Weights, held, kernel
from convplan.layers.tensors import Constant, Parameter


def _holding(value: Array, layout: str) -> Step:
    array = np.ascontiguousarray(held(value, layout))
    return Step(lambda: array, layout)


@kernel("parameter", copies=1)
def parameter(layer: Parameter, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    bound = math.sqrt(3 / max(layer.shape, default=1))  # as a matrix, it keeps a signal's size
    return _holding(weights("value", layer.shape, -bound, bound), layer.layout)


@kernel("constant", copies=1)
def constant(layer: Constant, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    if layer.values is None:  # positive, since it may be a variance or a divisor
        return _holding(weights("value", layer.shape, 0.5, 1.0), layer.layout)
    values = np.array(layer.values)
    if weights.dtype == np.int64:  # the largest int64, as a float, lies just outside the type
        values = values.clip(-(2.0**63), np.nextafter(2.0**63, 0))
    values = values.astype(weights.dtype)
    if isinstance(layer.values, tuple):
        return _holding(values.reshape(layer.shape), layer.layout)
    return _holding(np.full(layer.shape, values), layer.layout)
