"""Activations. Each overwrites its array."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from convplan.executor.kernels.base import (
    Array,
    Operand,
    Step,
    Update,
    Weights,
    in_blocks,
    kernel,
    overwriting,
)
from convplan.layers.activation import Clip, Prelu, Softmax

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_TAIL_RATE = 0.2316419  # as in Abramowitz and Stegun, 26.2.17


def _relu(x: Array) -> None:
    if x.dtype.kind == "f":
        x.clip(0, np.inf, out=x)  # four times as fast as np.maximum(x, 0)
    else:
        np.maximum(x, 0, out=x)


def _leaky(x: Array, slope: float | Array = 0.01) -> None:
    negative = x.clip(-np.inf, 0)
    negative *= slope
    x.clip(0, np.inf, out=x)
    x += negative


def _elu(x: Array, alpha: float = 1.0) -> None:
    negative = np.expm1(x.clip(-np.inf, 0))
    negative *= alpha
    x.clip(0, np.inf, out=x)
    x += negative


def _selu(x: Array) -> None:
    _elu(x, _SELU_ALPHA)
    x *= _SELU_SCALE


def _sigmoid(x: Array) -> None:
    np.exp(np.negative(x, out=x), out=x)
    x += 1
    np.reciprocal(x, out=x)


def _silu(x: Array) -> None:
    x *= 0.5  # x × sigmoid(x) = x/2 × (1 + tanh(x/2)), and NumPy's tanh is quicker than its exp
    gate = np.tanh(x)
    gate += 1
    x *= gate


def _softplus(x: Array) -> None:
    rest = np.log1p(np.exp(-np.abs(x)))  # several times as fast as np.logaddexp
    x.clip(0, np.inf, out=x)
    x += rest


def _mish(x: Array) -> None:
    gate = x.copy()
    _softplus(gate)
    x *= np.tanh(gate, out=gate)


def _hardsigmoid(x: Array, slope: float = 1 / 6) -> None:
    x *= slope
    x += 0.5
    x.clip(0, 1, out=x)


def _hardswish(x: Array) -> None:
    gate = x.copy()
    _hardsigmoid(gate)
    x *= gate


@functools.cache
def _tail_polynomial(dtype: np.dtype[Any]) -> Array:
    """Fit 1 − Φ(a) = exp(−a²/2) × t × P(t), with t = 1 / (a + 1/rate), for NumPy has no erf."""
    a = np.linspace(0, 3, 400) ** 2
    powers = np.arange(6 if dtype == np.float32 else 18, 0, -1)
    basis = np.exp(-a * a / 2)[:, None] / (1 + _TAIL_RATE * a[:, None]) ** powers
    tails = np.array([math.erfc(value / math.sqrt(2)) / 2 for value in a])
    fitted: Array = np.linalg.lstsq(basis, tails, rcond=1e-15)[0] / _TAIL_RATE**powers
    return fitted.astype(dtype)


def normal_tail(a: Array) -> Array:
    """1 − Φ(a), for values from 0 to 10. Beyond that, slow subnormal numbers would come up."""
    t = a + 1 / _TAIL_RATE
    np.reciprocal(t, out=t)
    highest, *rest = _tail_polynomial(a.dtype)
    tail: Array = t * highest
    for coefficient in rest:
        tail += coefficient
        tail *= t
    np.square(a, out=t)
    t *= -0.5
    tail *= np.exp(t, out=t)
    return tail


def _gelu(x: Array, approximate: bool = False) -> None:
    if approximate:
        x *= 0.5 + 0.5 * np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))
        return
    # x × Φ(x) = max(x, 0) − |x| × (1 − Φ(|x|))
    a = np.abs(x)
    a.clip(0, 10, out=a)
    a *= normal_tail(a)
    x.clip(0, np.inf, out=x)
    x -= a


def _softmax(x: Array, log: bool) -> None:
    """Along the second axis."""
    x -= x.max(1, keepdims=True)
    if log:
        x -= np.log(np.exp(x).sum(1, keepdims=True))
    else:
        np.exp(x, out=x)
        x /= x.sum(1, keepdims=True)


def _channel_softmax(rows: Array, log: bool) -> None:
    if rows.shape[1] > 32:
        _softmax(rows, log)
    else:  # NumPy is slow to reduce short rows
        columns = rows.T.copy()
        _softmax(columns[None], log)
        rows[...] = columns.T


_DIRECT: dict[str, Update] = {
    "relu": _relu,
    "relu6": lambda x: x.clip(0, 6, out=x),
    "abs": lambda x: np.abs(x, out=x),
    "tanh": lambda x: np.tanh(x, out=x),
}
_BLOCKED: dict[str, Any] = {
    "leaky_relu": _leaky,
    "elu": _elu,
    "selu": _selu,
    "sigmoid": _sigmoid,
    "silu": _silu,
    "hardsigmoid": _hardsigmoid,
    "hardswish": _hardswish,
    "gelu": _gelu,
    "softplus": _softplus,
    "softsign": lambda x: np.divide(x, 1 + np.abs(x), out=x),
    "mish": _mish,
}


def activation(name: str, weights: Weights, **settings: Any) -> Update:
    """The update for a value of `activation` other than "identity"."""
    if name in _DIRECT:
        return _DIRECT[name]
    if name in ("softmax", "log_softmax"):
        normalise = functools.partial(_channel_softmax, log=name != "softmax")
        return lambda array: in_blocks(normalise, array.shape[-1])(array)
    if name == "prelu":
        return in_blocks(functools.partial(_leaky, slope=weights("slope", (1,), 0.1, 0.4)))
    return in_blocks(functools.partial(_BLOCKED[name], **settings))


@kernel(*_DIRECT, *_BLOCKED)
def pointwise(layer: Any, inputs: Sequence[Operand], weights: Weights) -> Step:
    settings = {key: value for key, value in vars(layer).items() if key != "type"}
    return overwriting(inputs[0], activation(layer.type, weights, **settings))


@kernel("clip")
def clip(layer: Clip, inputs: Sequence[Operand], weights: Weights) -> Step:
    return overwriting(
        inputs[0], lambda x: np.clip(x, layer.min, layer.max, out=x, casting="unsafe")
    )


@kernel("prelu")
def prelu(layer: Prelu, inputs: Sequence[Operand], weights: Weights) -> Step:
    x = inputs[0]
    if layer.slopes == "value":
        axes = [x.axis(letter) - 1 for letter in x.layout.lstrip("N")]
        slopes = weights("slope", x.shape[1:], 0.1, 0.4, axes).ravel()
    else:
        slopes = weights("slope", (x.channels if layer.slopes == "channel" else 1,), 0.1, 0.4)
    return overwriting(x, in_blocks(functools.partial(_leaky, slope=slopes), len(slopes)))


@kernel("softmax", "log_softmax", copies=2)
def softmax(layer: Softmax, inputs: Sequence[Operand], weights: Weights) -> Step:
    x = inputs[0]
    axis, log = x.axis(layer.axis), layer.type != "softmax"
    if axis == len(x.shape) - 1:
        return overwriting(x, activation(layer.type, weights))
    grouped = math.prod(x.shape[:axis]), x.shape[axis], -1
    return overwriting(x, lambda array: _softmax(array.reshape(grouped), log))
