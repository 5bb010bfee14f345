"""Activations, as layers of their own and as the `activation` key of other layers."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

from convplan.diagnostics import LayerError
from convplan.dtypes import fractional
from convplan.geometry import Shape
from convplan.layers.backward import Autocast, Backward, Extra, How, Keeps, pointwise
from convplan.layers.base import (
    Dependence,
    Layer,
    Pointwise,
    Storage,
    Weighted,
    Weights,
    across,
    axis_position,
    kind,
)
from convplan.values import AnyAxis, Flag, Number, word

FLOPS_PER_VALUE = {
    "identity": 0,
    "relu": 1,
    "abs": 1,
    "relu6": 2,
    "clip": 2,
    "leaky_relu": 2,
    "prelu": 2,
    "tanh": 1,
    "softplus": 3,
    "softsign": 3,
    "elu": 4,
    "selu": 5,
    "sigmoid": 4,
    "hardsigmoid": 4,
    "silu": 5,
    "hardswish": 5,
    "gelu": 5,
    "mish": 5,
    "softmax": 5,
    "log_softmax": 5,
}
"""An addition, a comparison or a call such as exp counts as one."""

_KEEP_INTEGERS = ("identity", "relu", "relu6", "abs", "clip")

SYNONYMS = {
    "linear": "identity",
    "none": "identity",
    "swish": "silu",
    "logistic": "sigmoid",
    "leakyrelu": "leaky_relu",
    "hard_sigmoid": "hardsigmoid",
    "hard_swish": "hardswish",
    "hard_silu": "hardswish",
    "logsoftmax": "log_softmax",
}
ACTIVATION = word(*(name for name in FLOPS_PER_VALUE if name != "clip"), **SYNONYMS)


class Activated(Layer):
    """A layer that can end in an activation, with that activation's default settings."""

    activation: Annotated[str, ACTIVATION] = "identity"

    @property
    def ends_in(self) -> str:
        return self.activation

    def own_weights(self, x: Shape) -> Weights:
        return {}

    def own_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        raise NotImplementedError

    def weights(self, inputs: Sequence[Shape]) -> Weights:
        weights = self.own_weights(inputs[0])
        if self.activation == "prelu":
            return weights | {"slope": (1,)}
        return weights

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return self.own_flops(inputs, y) + FLOPS_PER_VALUE[self.activation] * y.size

    def output_dtypes(self, given: Sequence[str], network_dtype: str) -> tuple[str, ...]:
        (dtype,) = super().output_dtypes(given, network_dtype)
        if self.activation in _KEEP_INTEGERS and self.type != "average":
            return (dtype,)
        return (fractional(dtype, network_dtype),)


@kind(
    "relu", "relu6", "silu", "hardswish", "sigmoid", "tanh", "selu", "mish", "softplus",
    "softsign", "abs",
)  # fmt: skip
class Activation(Pointwise):
    """A function of each value, as PyTorch defines it."""

    storage: ClassVar[Storage] = "in_place"

    def output(self, inputs: Sequence[Shape]) -> Shape:
        return inputs[0]

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return FLOPS_PER_VALUE[self.type] * y.size

    def output_dtypes(self, given: Sequence[str], network_dtype: str) -> tuple[str, ...]:
        if self.type in _KEEP_INTEGERS:
            return (given[0],)
        return super().output_dtypes(given, network_dtype)

    @property
    def autocast(self) -> Autocast:
        return activation_autocast(self.type)

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return activation_backward(self.type, y.size, how.in_place)


@kind("leaky_relu")
class LeakyRelu(Activation):
    """Negative values are multiplied by `slope`."""

    slope: Number = 0.01


@kind("prelu")
class Prelu(Activation, Weighted):
    """A leaky ReLU that learns its slope: one in all, one per channel, or one per value."""

    slopes: Annotated[str, word("one", "channel", "value")] = "one"

    def weights(self, inputs: Sequence[Shape]) -> Weights:
        x = inputs[0]
        if self.slopes == "one":
            return {"slope": (1,)}
        if self.slopes == "channel":
            return {"slope": (x.channels,)}
        return {"slope": x.sample.dims}


@kind("elu")
class Elu(Activation):
    """Negative values become `alpha` × (exp(x) − 1)."""

    alpha: Number = 1.0


@kind("gelu")
class Gelu(Activation):
    """x × Φ(x), or its tanh form where `approximate`."""

    approximate: Flag = False


@kind("hardsigmoid")
class Hardsigmoid(Activation):
    """`slope` × x + 0.5, held between 0 and 1."""

    slope: Number = 1 / 6


@kind("clip")
class Clip(Activation):
    """Holds values between `min` and `max`. It is not a value of `activation`."""

    min: Number | None = None
    max: Number | None = None

    def output(self, inputs: Sequence[Shape]) -> Shape:
        if self.min is None and self.max is None:
            raise LayerError("missing-key", "needs min or max", None, "add min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise LayerError("conflicting-keys", "has min above max", "min", "swap them")
        return inputs[0]

    def output_dtypes(self, given: Sequence[str], network_dtype: str) -> tuple[str, ...]:
        if all(bound is None or float(bound).is_integer() for bound in (self.min, self.max)):
            return (given[0],)
        return (fractional(given[0], network_dtype),)


@kind("softmax", "log_softmax")
class Softmax(Activation):
    """Normalises along `axis`."""

    is_global: ClassVar[bool] = True

    axis: AnyAxis = "C"

    def output(self, inputs: Sequence[Shape]) -> Shape:
        axis_position(self.axis, inputs[0])
        return inputs[0]

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return across(self.axis, inputs[0])


def activation_of(layer: Layer) -> str:
    """The activation that a layer ends in, or "identity"."""
    if isinstance(layer, Activation):
        return layer.type
    return layer.ends_in


def activation_autocast(activation: str) -> Autocast:
    if activation in ("softmax", "log_softmax", "softplus"):
        return Autocast.FLOAT32
    return Autocast.HALF if activation == "prelu" else Autocast.AS_GIVEN


def activation_backward(activation: str, size: int, in_place: bool) -> Backward:
    if activation == "softsign":  # PyTorch spells it out as x / (|x| + 1)
        return pointwise(Keeps.INPUTS, 3 * size)._replace(extras=(Extra(size),))
    scratch = size if activation in ("softmax", "prelu", "clip", "abs") else 0
    if activation in ("relu", "sigmoid", "tanh", "softmax", "log_softmax"):
        return pointwise(Keeps.OUTPUT, scratch)
    if in_place and activation in ("leaky_relu", "elu", "selu"):
        return pointwise(Keeps.OUTPUT)
    return pointwise(Keeps.INPUTS, scratch)
