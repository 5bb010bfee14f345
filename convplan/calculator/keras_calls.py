"""The constructors of `keras.layers`, with Keras's order of arguments and its defaults.

A layer keeps Keras's spelling of its type where the spec gives that spelling Keras's meaning.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from convplan.calculator.calls import Constructor, ConstructorCall, Given, axis_letter
from convplan.calculator.typed import TypedLayer
from convplan.geometry import layout_for
from convplan.text import dims

_TRAINING = [
    f"{weight}_{role}"
    for weight in (
        "kernel",
        "bias",
        "depthwise",
        "pointwise",
        "beta",
        "gamma",
        "embeddings",
        "alpha",
    )
    for role in ("initializer", "regularizer", "constraint")
]
HARMLESS = {
    *_TRAINING,
    "activity_regularizer",
    "moving_mean_initializer",
    "moving_variance_initializer",
    "momentum",
    "synchronized",
    "noise_shape",
    "seed",
    "mask_zero",
    "name",
}
"""The arguments that change no figure."""
_LEAKY_FUNCTION_SLOPE = 0.2  # the function's; the layer LeakyReLU has another


def read_common(call: ConstructorCall) -> None:
    call.need("dtype", None, "float32")
    call.need("trainable", True)
    call.need("data_format", None, "channels_first", "channels_last")
    data_format, declared = call.get("data_format"), call.get("input_shape")
    if call.name == "Dense" and "input_dim" in call.arguments:
        declared = [call.get("input_dim")]
    if data_format is None and declared is None:
        return
    x = call.find_input()
    if x is None:
        return
    if data_format and x.spatial_rank and x.channels_first != (data_format == "channels_first"):
        raise call.error(f"data_format is {data_format}, but the input is {x} ({x.layout})")
    if declared is not None and not _fits(declared, x.sample.dims):
        if isinstance(declared, list):
            declared = dims(declared)
        raise call.error(f"the input is declared as {declared}, but {x.sample} arrives")


def _fits(declared: Any, sizes: tuple[int, ...]) -> bool:
    if not isinstance(declared, list):
        return False
    if len(declared) == len(sizes) - 1:  # the one channel that a layout without C implies
        declared = [*declared, 1]
    if len(declared) != len(sizes):
        return False
    return all(asked in (None, size) for asked, size in zip(declared, sizes, strict=True))


def _activated(call: ConstructorCall, *layers: TypedLayer) -> list[TypedLayer]:
    """The layers, with the call's `activation` on the last of them."""
    activation = call.optional("activation")
    if activation.value == "leaky_relu":
        return [*layers, call.layer("leaky_relu", slope=_LEAKY_FUNCTION_SLOPE)]
    last = layers[-1]
    keys = call.layer(last.table["type"], activation=activation)
    return [*layers[:-1], TypedLayer(last.table | keys.table, last.spans | keys.spans)]


def _padding(call: ConstructorCall) -> Given:
    padding = call.optional("padding")
    words = ["valid", "same"]
    if call.name in ("Conv1D", "Convolution1D"):
        words.append("causal")
    if padding.value is not None and str(padding.value).lower() not in words:
        raise call.error(f"Keras takes only a word for padding: {', '.join(words)}")
    return padding


def _window(call: ConstructorCall) -> dict[str, Given]:
    stride, dilation = call.optional("strides"), call.optional("dilation_rate")
    ones = (None, 1, [1] * call.rank)
    if stride.value not in ones and dilation.value not in ones:
        raise call.error("Keras takes strides or dilation_rate above 1, but not both")
    kernel = call.required("kernel_size")
    return {"kernel": kernel, "stride": stride, "padding": _padding(call), "dilation": dilation}


def _conv(suffix: str, call: ConstructorCall) -> list[TypedLayer]:
    layer = call.layer(
        f"conv{call.rank}d{suffix}",
        filters=call.required("filters"),
        **_window(call),
        output_padding=call.optional("output_padding"),
        groups=call.optional("groups"),
        bias=call.optional("use_bias"),
    )
    return _activated(call, layer)


def _depthwise_layer(call: ConstructorCall, bias: Given | bool) -> TypedLayer:
    kind, multiplier = f"depthwise_conv{call.rank}d", call.optional("depth_multiplier")
    return call.layer(kind, **_window(call), multiplier=multiplier, bias=bias)


def _depthwise(call: ConstructorCall) -> list[TypedLayer]:
    return _activated(call, _depthwise_layer(call, call.optional("use_bias")))


def _separable(call: ConstructorCall) -> list[TypedLayer]:
    filters, bias = call.required("filters"), call.optional("use_bias")
    pointwise = call.layer("conv", filters=filters, kernel=1, bias=bias)
    return _activated(call, _depthwise_layer(call, bias=False), pointwise)


def _dense(call: ConstructorCall) -> list[TypedLayer]:
    layer = call.layer("dense", units=call.required("units"), bias=call.optional("use_bias"))
    return _activated(call, layer)


def _pool(kind: str, call: ConstructorCall) -> list[TypedLayer]:
    kernel = call.optional("pool_size", 2)
    stride = call.optional("strides")
    return [call.layer(f"{kind}{call.rank}d", kernel=kernel, stride=stride, padding=_padding(call))]


def _global_pool(kind: str, call: ConstructorCall) -> list[TypedLayer]:
    return [call.layer(f"{kind}{call.rank}d", keep_dims=call.optional("keepdims"))]


def _axis(call: ConstructorCall) -> Given:
    """The letter of the axis that `axis` names."""
    position, x = call.get("axis", -1), call.find_input()
    if x is None:
        return Given("C", "axis")
    if isinstance(position, list) and len(position) == 1:
        position = position[0]
    return Given(axis_letter(call, "axis", position, x.sample.layout), "axis")


def _norm(call: ConstructorCall) -> list[TypedLayer]:
    if _axis(call).value != "C":
        raise call.error(f"convplan can count {call.name} only where axis names the channels")
    keys = {key: call.optional(key) for key in ("groups", "epsilon", "center", "scale")}
    return [call.layer(call.name, **keys)]


def _upsampling(call: ConstructorCall) -> list[TypedLayer]:
    return [call.layer(call.name, scale=call.optional("size"), mode=call.optional("interpolation"))]


def _cropping(call: ConstructorCall) -> list[TypedLayer]:
    default = 0 if call.rank == 2 else 1
    return [call.layer(call.name, margin=call.optional("cropping", default))]


def _reshape(call: ConstructorCall) -> list[TypedLayer]:
    shape, x = call.required("target_shape"), call.find_input()
    if not isinstance(shape.value, list) or not 1 <= len(shape.value) <= 4:
        raise call.error("target_shape takes one to four sizes in brackets")
    layout = layout_for(len(shape.value), first=bool(x and x.channels_first))
    return [call.layer("reshape", shape=shape, layout=layout)]


def _relu(call: ConstructorCall) -> list[TypedLayer]:
    call.need("threshold", 0)
    most, slope = call.optional("max_value"), call.optional("negative_slope")
    if most.value is None:
        if slope.value:
            return [call.layer("leaky_relu", slope=slope)]
        return [call.layer("relu")]
    call.need("negative_slope", 0)
    if most.value == 6:
        return [call.layer("relu6")]
    return [call.layer("clip", min=0, max=most)]


def _leaky_relu(call: ConstructorCall) -> list[TypedLayer]:
    parameter = "alpha" if "alpha" in call.arguments else "negative_slope"  # Keras 2 said alpha
    return [call.layer("leaky_relu", slope=call.optional(parameter, 0.3))]


def _prelu(call: ConstructorCall) -> list[TypedLayer]:
    positions, x = call.get("shared_axes"), call.find_input()
    if not positions or x is None:
        return [call.layer("prelu", slopes="value")]
    if not isinstance(positions, list):
        positions = [positions]
    shared = {axis_letter(call, "shared_axes", p, x.sample.layout) for p in positions}
    if not shared >= set(x.axes):
        raise call.error("convplan can count PReLU only with all spatial axes shared, or none")
    slopes = "one" if "C" in shared else "channel"
    return [call.layer("prelu", slopes=slopes)]


def _activation(call: ConstructorCall) -> list[TypedLayer]:
    name = call.required("activation")
    if name.value == "leaky_relu":
        return [call.layer("leaky_relu", slope=_LEAKY_FUNCTION_SLOPE)]
    if name.value == "linear":
        return [call.layer("identity")]
    return [call.layer(str(name.value))]


def _class(
    positional: str, read: Callable[[ConstructorCall], list[TypedLayer]], named: str = ""
) -> Constructor:
    """Every class also takes the arguments of Keras's base layer."""
    return Constructor(f"{positional} * {named} name dtype trainable input_shape", read)


def _renamed(positional: str, kind: str | None = None, **sources: str) -> Constructor:
    """A class whose arguments are keys of a kind under other names. It may keep its own name."""

    def read(call: ConstructorCall) -> list[TypedLayer]:
        keys = {key: call.optional(name) for key, name in sources.items()}
        return [call.layer(kind or call.name, **keys)]

    return _class(positional, read)


_LEARNED = " ".join([*_TRAINING, "activity_regularizer"])
_CONV = _class(
    "filters kernel_size strides padding data_format dilation_rate groups activation use_bias",
    partial(_conv, ""),
    _LEARNED,
)
_TRANSPOSED = _class(
    "filters kernel_size strides padding output_padding data_format dilation_rate activation "
    "use_bias",
    partial(_conv, "_transpose"),
    _LEARNED,
)
_MAX_POOL = _class("pool_size strides padding data_format", partial(_pool, "max_pool"))
_AVG_POOL = _class("pool_size strides padding data_format", partial(_pool, "avg_pool"))
_GLOBAL_MAX = _class("data_format keepdims", partial(_global_pool, "global_max_pool"))
_GLOBAL_AVG = _class("data_format keepdims", partial(_global_pool, "global_avg_pool"))
_RANKED = {
    "Conv{}D": _CONV,
    "Convolution{}D": _CONV,
    "MaxPooling{}D": _MAX_POOL,
    "MaxPool{}D": _MAX_POOL,
    "AveragePooling{}D": _AVG_POOL,
    "AvgPool{}D": _AVG_POOL,
    "GlobalMaxPooling{}D": _GLOBAL_MAX,
    "GlobalMaxPool{}D": _GLOBAL_MAX,
    "GlobalAveragePooling{}D": _GLOBAL_AVG,
    "GlobalAvgPool{}D": _GLOBAL_AVG,
    "ZeroPadding{}D": _renamed("padding data_format", padding="padding"),
    "SpatialDropout{}D": _renamed("rate", "dropout", rate="rate"),
}
_DEPTHWISE = _class(
    "kernel_size strides padding depth_multiplier data_format dilation_rate activation use_bias",
    _depthwise,
    _LEARNED,
)
_SEPARABLE = _class(
    "filters kernel_size strides padding data_format dilation_rate depth_multiplier activation "
    "use_bias",
    _separable,
    _LEARNED,
)

CONSTRUCTORS = {
    **{name.format(rank): made for name, made in _RANKED.items() for rank in (1, 2, 3)},
    **dict.fromkeys(("Conv1DTranspose", "Conv2DTranspose"), _TRANSPOSED),
    **dict.fromkeys(("DepthwiseConv1D", "DepthwiseConv2D"), _DEPTHWISE),
    **dict.fromkeys(("SeparableConv1D", "SeparableConv2D"), _SEPARABLE),
    "Conv3DTranspose": _class(  # Keras swaps two parameters in this class alone
        "filters kernel_size strides padding data_format output_padding dilation_rate activation "
        "use_bias",
        _TRANSPOSED.read,
        _LEARNED,
    ),
    "UpSampling1D": _class("size", _upsampling),
    "UpSampling2D": _class("size data_format interpolation", _upsampling),
    "UpSampling3D": _class("size data_format", _upsampling),
    "Cropping1D": _class("cropping", _cropping),
    **dict.fromkeys(("Cropping2D", "Cropping3D"), _class("cropping data_format", _cropping)),
    "Dense": _class("units activation use_bias", _dense, f"input_dim {_LEARNED}"),
    "Embedding": _class(
        "input_dim output_dim",
        _renamed("", "embedding", vocabulary="input_dim", dim="output_dim").read,
        f"mask_zero {_LEARNED}",
    ),
    "BatchNormalization": _class(
        "axis momentum epsilon center scale",
        _norm,
        f"synchronized moving_mean_initializer moving_variance_initializer {_LEARNED}",
    ),
    "LayerNormalization": _class("axis epsilon center scale", _norm, _LEARNED),
    "GroupNormalization": _class("groups axis epsilon center scale", _norm, _LEARNED),
    "Dropout": _renamed("rate noise_shape seed", "dropout", rate="rate"),
    "Flatten": _renamed("data_format", "flatten"),
    "Identity": _renamed("", "identity"),
    "Reshape": _class("target_shape", _reshape),
    "Rescaling": _renamed("scale offset", "rescale", scale="scale", offset="offset"),
    "Activation": _class("activation", _activation),
    "ReLU": _class("max_value negative_slope threshold", _relu),
    "LeakyReLU": _class("negative_slope", _leaky_relu, "alpha"),
    "PReLU": _class("alpha_initializer alpha_regularizer alpha_constraint shared_axes", _prelu),
    "ELU": _renamed("alpha", "elu", alpha="alpha"),
    "Softmax": _class("axis", lambda call: [call.layer("softmax", axis=_axis(call))]),
}
