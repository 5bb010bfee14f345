"""Activations. Each overwrites its array."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convplan.executor.kernels.base import (
    Array,
    ArraySpec,
    Step,
    Update,
    Weights,
    in_blocks,
    kernel,
    overwriting,
)
from convplan.executor.kernels.erf import erf
from convplan.executor.kernels.rows import reduced
from convplan.layers.activation import Activation, Clip, Prelu, Softmax

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_SAFE_EXPONENT = 30
"""Within this of 0, exponentials and their sums stay far from the limits of float32."""


def _relu(x: Array) -> None:
    if x.dtype.kind == "f":
        x.clip(0, np.inf, out=x)  # four times as fast as np.maximum(x, 0)
    else:
        np.maximum(x, 0, out=x)


def _leaky(slopes: Array) -> Update:
    """The update for a slope for each place in a row."""

    def update(rows: Array) -> None:
        negative = rows.clip(-np.inf, 0)
        negative *= slopes
        rows.clip(0, np.inf, out=rows)
        rows += negative

    return in_blocks(update, len(slopes))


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


def _gelu(x: Array, approximate: bool = False) -> None:
    if approximate:
        x *= 0.5 + 0.5 * np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))
        return
    x *= 0.5
    gate = erf(x, math.sqrt(2))
    gate += 1
    x *= gate


def exponentiate(scores: Array, axis: int) -> None:
    """Replace scores by numbers that are in proportion to their exponentials along an axis."""
    if not -_SAFE_EXPONENT < scores.min() <= scores.max() < _SAFE_EXPONENT:
        largest = reduced(np.maximum, scores, (axis,))
        scores -= np.where(largest == -np.inf, 0, largest)
    np.exp(scores, out=scores)


def _softmax(x: Array, log: bool) -> None:
    """Along the second axis."""
    if log:
        x -= reduced(np.maximum, x, (1,))
        x -= np.log(reduced(np.add, np.exp(x), (1,)))
    else:
        exponentiate(x, 1)
        x /= reduced(np.add, x, (1,))


_DIRECT: dict[str, Update] = {
    "relu": _relu,
    "relu6": lambda x: x.clip(0, 6, out=x),
    "abs": lambda x: np.abs(x, out=x),
    "tanh": lambda x: np.tanh(x, out=x),
}
_BLOCKED: dict[str, Callable[..., object]] = {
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
        normalise = functools.partial(_softmax, log=name != "softmax")
        return lambda array: in_blocks(normalise, array.shape[-1])(array)
    if name == "prelu":
        return _leaky(weights("slope", (1,), 0.1, 0.4))
    if name == "leaky_relu":
        return _leaky(np.array([settings.get("slope", 0.01)], weights.dtype))
    return in_blocks(functools.partial(_BLOCKED[name], **settings))


@kernel(*_DIRECT, *_BLOCKED, "leaky_relu")
def pointwise(layer: Activation, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    settings = {key: value for key, value in vars(layer).items() if key != "type"}
    return overwriting(inputs[0], activation(layer.type, weights, **settings))


@kernel("clip")
def clip(layer: Clip, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    return overwriting(
        inputs[0], lambda x: np.clip(x, layer.min, layer.max, out=x, casting="unsafe")
    )


@kernel("prelu")
def prelu(layer: Prelu, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    if layer.slopes == "value":
        axes = [x.axis(letter) - 1 for letter in x.layout.lstrip("N")]
        slopes = weights("slope", x.shape[1:], 0.1, 0.4, axes).ravel()
    elif layer.slopes == "channel":
        slopes = weights("slope", (x.channels,), 0.1, 0.4)
    else:
        slopes = weights("slope", (1,), 0.1, 0.4)
    return overwriting(x, _leaky(slopes))


@kernel("softmax", "log_softmax", copies=2)
def softmax(layer: Softmax, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    axis, log = x.axis(layer.axis), layer.type != "softmax"
    if axis == len(x.shape) - 1:
        return overwriting(x, activation(layer.type, weights))
    grouped = math.prod(x.shape[:axis]), x.shape[axis], -1
    return overwriting(x, lambda array: _softmax(array.reshape(grouped), log))
