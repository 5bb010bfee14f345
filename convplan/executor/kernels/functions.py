"""Arithmetic and logic, value by value."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from convplan.executor.kernels.base import (
    BLOCK,
    Array,
    ArraySpec,
    Step,
    Weights,
    in_blocks,
    kernel,
    overwriting,
)
from convplan.executor.kernels.erf import erf
from convplan.executor.kernels.merge import joining
from convplan.executor.kernels.windows import boxes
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
    x[...] = erf(x)


_COMPOSED: dict[str, Callable[[Array], None]] = {"rsqrt": _rsqrt, "sign": _sign, "erf": _erf}


@kernel(*_UNARY, *_COMPOSED)
def unary(layer: Unary, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    if layer.type in _COMPOSED:
        return overwriting(x, in_blocks(_COMPOSED[layer.type]))
    if layer.type in _ROUNDINGS and x.dtype.kind != "f":
        return overwriting(x)
    return overwriting(x, lambda array: _UNARY[layer.type](array, out=array))


def _power(base: Array, exponent: Array, out: Array) -> None:
    if out.dtype.kind != "f":
        # NumPy refuses a negative exponent, where PyTorch rounds the fraction towards zero.
        out[...] = np.where((exponent < 0) & (abs(base) != 1), 0, base ** abs(exponent))
    elif exponent.size == 1 and exponent.item() == 2:
        np.square(base, out=out)
    elif exponent.size == 1 and exponent.item() == 3:
        np.multiply(np.square(base), base, out=out)
    elif exponent.size == 1 and float(exponent.item()).is_integer():
        # NumPy takes hundreds of times as long over a negative base.
        sign = base if exponent.item() % 2 else 1
        np.copysign(np.power(np.abs(base), exponent), sign, out=out)
    else:
        np.power(base, exponent, out=out)


def _dividing(function: np.ufunc, a: Array, b: Array, out: Array) -> None:
    """`remainder` or `floor_divide`. NumPy's are slow, and for float32 float64 is exact enough."""
    if out.dtype != np.float32:
        function(a, b, out=out)
        return
    a, b = np.broadcast_to(a, out.shape), np.broadcast_to(b, out.shape)
    for box in boxes(out.shape, BLOCK // 2):
        wide, divisor = a[box].astype(np.float64), b[box].astype(np.float64)
        quotient = np.floor(wide / divisor)
        result = quotient
        if function is np.remainder:
            result = wide - quotient * divisor
        doubtful = ~(np.abs(quotient) < 2**24) | np.isinf(b[box])
        result[doubtful] = function(wide[doubtful], divisor[doubtful])
        out[box] = result


_BINARY: dict[str, Callable[..., object]] = {
    "divide": np.divide,
    "minimum": np.minimum,
    "atan2": np.arctan2,
    "power": _power,
    "remainder": partial(_dividing, np.remainder),
    "floor_divide": partial(_dividing, np.floor_divide),
}


def _constant_terms(layer: Unary | Binary) -> list[float]:
    """The number that stands for a second input, if there is one."""
    if isinstance(layer, Binary) and layer.value is not None:
        return [layer.value]
    return []


@kernel(*_BINARY, copies=3)
def binary(layer: Binary, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    function = _BINARY[layer.type]
    value = [np.array(number).astype(weights.dtype) for number in _constant_terms(layer)]
    return joining(inputs, weights.dtype, lambda terms, out: function(*terms, *value, out=out))


@kernel(*_TESTS, own_types=[0, 1])
def condition(layer: Unary | Binary, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    function = _TESTS[layer.type]
    value = _constant_terms(layer)
    return joining(inputs, weights.dtype, lambda terms, out: function(*terms, *value, out=out))


@kernel("where", copies=1, own_types=[0])
def where(layer: Where, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    return joining(inputs, weights.dtype, lambda terms, out: np.copyto(out, np.where(*terms)))


@kernel("cast")
def cast(layer: Cast, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    """Its input arrives converted, but a quantised network holds its whole numbers as floats."""
    x = inputs[0]
    if layer.to is not None and "int" in layer.to and x.dtype.kind == "f":
        return overwriting(x, lambda array: np.trunc(array, out=array))
    return overwriting(x)
