"""Keras's activations: as a setting, as layers and as operations."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from convplan.graph.nodes import Value, rank_of, shape_of
from convplan.readers.errors import NoRule
from convplan.readers.keras.call import LayerCall, axis_name, axis_names, listed
from convplan.readers.keras.config import Config
from convplan.readers.keras.read_operations import unary
from convplan.readers.keras.table import LAYERS, OPERATIONS, layer, operation

Activation = str | Config | None
"""A name, a function or a layer."""

_SAME_NAME = ("relu6", "sigmoid", "tanh", "silu", "selu", "softplus", "softsign")
_KINDS = {name: name for name in (*_SAME_NAME, "mish")} | {
    "swish": "silu",
    "hard_silu": "hardswish",
    "hard_swish": "hardswish",
    "exponential": "exp",
}
_MASKED_SCORE = -1e9


def activate(call: LayerCall, x: Value, activation: Activation) -> Value:
    """Apply the `activation` setting of a layer that has done its own work."""
    if activation in (None, "linear"):
        return x
    return _apply(replace(call, name=call.name_of("act"), entry={"class_name": ""}), x, activation)


@layer("Activation")
def _apply(call: LayerCall, x: Value, activation: Activation) -> Value:
    match activation:
        case str(name):
            return _named(call, x, name)
        case {"class_name": "function", "config": str(name), "module": str(module)} if (
            module.partition(".")[0] == "keras"
        ):
            if name == "gelu" and module.startswith("keras.ops"):
                return _gelu(call, x, approximate=True)  # the default of the operation alone
            return _named(call, x, name)
        case dict() if isinstance(activation.get("config"), dict):
            return call.inner(activation, "", x)[0]
    raise NoRule("its activation is a custom function")


def _named(call: LayerCall, x: Value, name: str) -> Value:
    if name in _KINDS:
        return call.add(_KINDS[name], x)
    if name in _FUNCTIONS:
        return _FUNCTIONS[name](call, x)
    if name == "sparsemax":
        return call.opaque([x], [shape_of(x).dims], operator=name, known_macs=0)[0]
    raise NoRule("its activation is a custom function")


OPERATIONS.update({name.capitalize(): partial(unary, name) for name in _SAME_NAME})
OPERATIONS["HardSilu"] = partial(unary, "hardswish")
OPERATIONS["Mish"] = partial(unary, "mish")


@layer("ReLU")
@operation("Relu", "ReLU")
def _relu(
    call: LayerCall,
    x: Value,
    max_value: float | None = None,
    negative_slope: float = 0.0,
    threshold: float = 0.0,
) -> Value:
    if threshold:
        above = _threshold(replace(call, name=call.name_of("above")), x, threshold, 0.0)
        if max_value is not None:
            above = call.step("clip", above, min=0, max=max_value)
        below = call.step("clip", x, max=threshold)
        scaled = call.step(
            "rescale", below, scale=negative_slope, offset=-negative_slope * threshold
        )
        return call.combine("add", above, scaled)
    if negative_slope:
        leaky = call.add("leaky_relu", x, slope=negative_slope)
        if max_value is None:
            return leaky
        return call.add("clip", leaky, role="max", max=max_value)
    if max_value is None:
        return call.add("relu", x)
    if max_value == 6:
        return call.add("relu6", x)
    return call.add("clip", x, min=0, max=max_value)


@operation("Threshold")
def _threshold(call: LayerCall, x: Value, threshold: float, default_value: float) -> Value:
    is_above = call.step("greater", x, value=threshold)
    return call.combine("where", is_above, x, call.tensor(float(default_value)))


@layer("ThresholdedReLU")
def _thresholded_relu(call: LayerCall, x: Value, theta: float = 1.0) -> Value:
    return _threshold(call, x, theta, 0.0)


@operation("LeakyRelu")
def _leaky_relu(
    call: LayerCall, x: Value, negative_slope: float = 0.2, alpha: float | None = None
) -> Value:
    """Keras 2 calls the slope `alpha`."""
    if alpha is not None:
        negative_slope = alpha
    return call.add("leaky_relu", x, slope=negative_slope)


LAYERS["LeakyReLU"] = partial(_leaky_relu, negative_slope=0.3)


@layer("ELU")
@operation("Elu")
def _elu(call: LayerCall, x: Value, alpha: float = 1.0) -> Value:
    return call.add("elu", x, alpha=alpha)


@operation("Celu")
def _celu(call: LayerCall, x: Value, alpha: float = 1.0) -> Value:
    if alpha <= 0:
        raise NoRule("its alpha is not above 0")
    return call.builder.celu(x, alpha, **call.naming("elu", ""))


@operation("Gelu")
def _gelu(call: LayerCall, x: Value, approximate: bool = False) -> Value:
    return call.add("gelu", x, approximate=bool(approximate))


@operation("HardSigmoid")
def _hard_sigmoid(call: LayerCall, x: Value) -> Value:
    if call.state.is_keras_2:
        return call.add("hardsigmoid", x, slope=0.2)
    return call.add("hardsigmoid", x)


@operation("HardTanh")
def _hard_tanh(call: LayerCall, x: Value) -> Value:
    return call.add("clip", x, min=-1, max=1)


@operation("SparseSigmoid")
def _sparse_sigmoid(call: LayerCall, x: Value) -> Value:
    return call.add("hardsigmoid", x, slope=0.5)


@operation("LogSigmoid")
def _log_sigmoid(call: LayerCall, x: Value) -> Value:
    return call.add("negative", call.step("softplus", call.step("negative", x)))


@operation("TanhShrink")
def _tanh_shrink(call: LayerCall, x: Value) -> Value:
    return call.combine("subtract", x, call.step("tanh", x))


@operation("SoftShrink")
def _soft_shrink(call: LayerCall, x: Value, threshold: float = 0.5) -> Value:
    return call.combine("subtract", x, call.step("clip", x, min=-threshold, max=threshold))


@operation("HardShrink")
def _hard_shrink(call: LayerCall, x: Value, threshold: float = 0.5) -> Value:
    is_large = call.step("greater", call.step("abs", x), value=threshold)
    return call.combine("where", is_large, x, call.tensor(0.0))


@operation("Squareplus")
def _squareplus(call: LayerCall, x: Value, b: float = 4) -> Value:
    root = call.step("sqrt", call.step("rescale", call.step("square", x), offset=b))
    return call.combine("average", x, root)


@operation("SparsePlus")
def _sparse_plus(call: LayerCall, x: Value) -> Value:
    curve = call.step("square", call.step("hardsigmoid", x, slope=0.5))
    return call.combine("add", curve, call.step("relu", call.step("rescale", x, offset=-1)))


@operation("Glu")
def _glu(call: LayerCall, x: Value, axis: int = -1) -> Value:
    halves = call.builder.add("split", [x], call.name_of("split"), parts=2, axis=axis_name(x, axis))
    return call.combine("multiply", halves.outputs[0], call.step("sigmoid", halves.outputs[1]))


@operation("LogSoftmax")
def _log_softmax(call: LayerCall, x: Value, axis: int | list[int] | None = -1) -> Value:
    axes = axis_names(x, axis)
    if not isinstance(axes, list):
        return call.add("log_softmax", x, axis=axes)
    return call.combine("subtract", x, call.step("logsumexp", x, axis=axes, keep_dims=True))


@operation("Softmax")
def _softmax(call: LayerCall, x: Value, axis: int | list[int] | None = -1) -> Value:
    axes = axis_names(x, axis)
    if not isinstance(axes, list):
        return call.add("softmax", x, axis=axes)
    return call.add("exp", _log_softmax(replace(call, name=call.name_of("log")), x, axis))


def masked_softmax(
    call: LayerCall, x: Value, mask: Value | None, axis: int | list[int] | None
) -> Value:
    """Where the mask is false the result is 0, even if it is false along the whole axis."""
    if mask is None:
        return _softmax(call, x, axis)
    hidden = call.combine("where", mask, x, call.tensor(_MASKED_SCORE), role="masked")
    shares = _softmax(call, hidden, axis)
    if call.state.is_keras_2:
        return shares
    return call.combine("where", mask, shares, call.tensor(0.0), role="kept")


@layer("Softmax")
def _softmax_layer(
    call: LayerCall, x: Value, mask: Value | None = None, *, axis: int | list[int] | None = -1
) -> Value:
    if mask is not None:
        mask = call.tensor(mask)
    mask = call.mask(x, mask)
    if mask is not None and mask.dtype != "bool":
        mask = call.step("greater", mask, value=0.5)
    return masked_softmax(call, x, mask, axis)


@layer("PReLU")
def _prelu(call: LayerCall, x: Value, *, shared_axes: int | list[int] | None = None) -> Value:
    rank = rank_of(x)
    shared = {axis % rank for axis in listed(shared_axes or [])}
    own = [axis for axis in range(1, rank) if axis not in shared]
    sizes = call.weight_sizes(x, own, start=1)

    def prelu(slopes: str, x: Value) -> Value:
        return call.add("prelu", x, slopes=slopes, weights={"slope": call.weight("alpha", *sizes)})

    if not own:
        return prelu("one", x)
    if len(own) == 1:
        return call.on_channels(x, own[0], partial(prelu, "channel"))
    if not shared and call.letters_for(rank):
        return prelu("value", call.with_letters(x))
    negative = call.step("clip", x, max=0)
    scaled = call.combine("multiply", negative, call.parameter("alpha", sizes), role="slope")
    return call.combine("add", call.step("relu", x), scaled)


_FUNCTIONS: dict[str, Callable[[LayerCall, Value], Value]] = {
    "linear": partial(unary, "identity"),
    "relu": _relu,
    "leaky_relu": _leaky_relu,
    "elu": _elu,
    "celu": _celu,
    "gelu": _gelu,
    "glu": _glu,
    "hard_sigmoid": _hard_sigmoid,
    "hard_tanh": _hard_tanh,
    "hard_shrink": _hard_shrink,
    "soft_shrink": _soft_shrink,
    "tanh_shrink": _tanh_shrink,
    "log_sigmoid": _log_sigmoid,
    "sparse_sigmoid": _sparse_sigmoid,
    "sparse_plus": _sparse_plus,
    "squareplus": _squareplus,
    "softmax": _softmax,
    "softmax_v2": _softmax,
    "log_softmax": _log_softmax,
    "log_softmax_v2": _log_softmax,
}
"""The activations that take settings or several layers, by the names that configs give them."""
