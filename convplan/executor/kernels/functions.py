"""Arithmetic and logic, value by value."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from convplan.executor.kernels.activation import normal_tail
from convplan.executor.kernels.base import (
    Array,
    Operand,
    Step,
    Weights,
    in_blocks,
    kernel,
    overwriting,
)
from convplan.executor.kernels.merge import joining
from convplan.layers.functions import Binary, Cast, Unary, Where

_ROUNDINGS = {"floor": np.floor, "ceil": np.ceil, "round": np.rint, "trunc": np.trunc}
_UNARY: dict[str, np.ufunc] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "square": np.square,
    "reciprocal": np.reciprocal,
    "negative": np.negative,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    **_ROUNDINGS,
}
_BINARY: dict[str, np.ufunc] = {
    "divide": np.divide,
    "minimum": np.minimum,
    "remainder": np.remainder,
    "floor_divide": np.floor_divide,
    "atan2": np.arctan2,
}
_TESTS: dict[str, np.ufunc] = {
    "logical_not": np.logical_not,
    "isnan": np.isnan,
    "isinf": np.isinf,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "logical_xor": np.logical_xor,
}


def _rsqrt(x: Array) -> None:
    np.reciprocal(np.sqrt(x, out=x), out=x)


def _sign(x: Array) -> None:
    x[...] = (x > 0).view(np.int8) - (x < 0).view(np.int8)  # as in PyTorch, NaN gives 0


def _erf(x: Array) -> None:
    tail = normal_tail((np.abs(x) * math.sqrt(2)).clip(0, 10))
    # Near 0 that would lose the leading digits, and there the series is exact.
    square = x * x
    series = 2 / math.sqrt(math.pi) * x * (1 - square * (1 / 3 - square * (0.1 - square / 42)))
    x[...] = np.where(square < 1e-3, series, np.copysign(1 - 2 * tail, x))


_COMPOSED: dict[str, Callable[[Array], None]] = {"rsqrt": _rsqrt, "sign": _sign, "erf": _erf}


@kernel(*_UNARY, *_COMPOSED)
def unary(layer: Unary, inputs: Sequence[Operand], weights: Weights) -> Step:
    x = inputs[0]
    if layer.type in _COMPOSED:
        return overwriting(x, in_blocks(_COMPOSED[layer.type]))
    if layer.type in _ROUNDINGS and x.dtype.kind != "f":
        return overwriting(x)
    return overwriting(x, lambda array: _UNARY[layer.type](array, out=array))


def _power(base: Array, exponent: Array, out: Array) -> None:
    if out.dtype.kind == "f":
        np.power(base, exponent, out=out)
    else:  # NumPy refuses a negative exponent, where PyTorch rounds the fraction towards zero
        out[...] = np.where((exponent < 0) & (abs(base) != 1), 0, base ** abs(exponent))


@kernel(*_BINARY, "power", copies=3)
def binary(layer: Binary, inputs: Sequence[Operand], weights: Weights) -> Step:
    function: Callable[..., object] = _power if layer.type == "power" else _BINARY[layer.type]
    value = [] if layer.value is None else [np.array(layer.value).astype(weights.dtype)]
    return joining(inputs, weights.dtype, lambda terms, out: function(*terms, *value, out=out))


@kernel(*_TESTS, own_types=[0, 1])
def condition(layer: Unary | Binary, inputs: Sequence[Operand], weights: Weights) -> Step:
    function = _TESTS[layer.type]
    value = [layer.value] if isinstance(layer, Binary) and layer.value is not None else []
    return joining(inputs, weights.dtype, lambda terms, out: function(*terms, *value, out=out))


@kernel("where", copies=1, own_types=[0])
def where(layer: Where, inputs: Sequence[Operand], weights: Weights) -> Step:
    return joining(inputs, weights.dtype, lambda terms, out: np.copyto(out, np.where(*terms)))


@kernel("cast")
def cast(layer: Cast, inputs: Sequence[Operand], weights: Weights) -> Step:
    """Its input arrives converted, but a quantised network holds its whole numbers as floats."""
    x = inputs[0]
    if layer.to is not None and "int" in layer.to and x.dtype.kind == "f":
        return overwriting(x, lambda array: np.trunc(array, out=array))
    return overwriting(x)
