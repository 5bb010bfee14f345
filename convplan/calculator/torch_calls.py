"""The constructors of `torch.nn`, with PyTorch's order of arguments and its defaults."""

from functools import partial

from convplan.calculator.calls import Constructor, ConstructorCall, Given, axis_letter
from convplan.calculator.typed import TypedLayer
from convplan.geometry import layout_for

HARMLESS = {"device", "momentum", "init", "padding_idx", "scale_grad_by_freq", "sparse"}
"""The arguments that change no figure."""


def read_common(call: ConstructorCall) -> None:
    call.need("dtype", None, "float32", "float")
    call.need("inplace", True, False)


def _declared(call: ConstructorCall, parameter: str) -> Given | None:
    """The size of the input, which a lazy class leaves out."""
    if call.name.startswith("Lazy"):
        return None
    return call.required(parameter)


def _conv(kind: str, call: ConstructorCall) -> list[TypedLayer]:
    stride, padding = call.optional("stride"), call.optional("padding")
    if isinstance(padding.value, str):
        if kind == "conv_transpose" or padding.value not in ("same", "valid"):
            raise call.error(f'PyTorch\'s {call.name} does not take padding="{padding.value}"')
        if padding.value == "same" and stride.value not in (None, 1, [1] * call.rank):
            raise call.error('PyTorch takes padding="same" only with a stride of 1')
    layer = call.layer(
        f"{kind}{call.rank}d",
        in_channels=_declared(call, "in_channels"),
        filters=call.required("out_channels"),
        kernel=call.required("kernel_size"),
        stride=stride,
        padding=padding,
        output_padding=call.optional("output_padding"),
        dilation=call.optional("dilation"),
        groups=call.optional("groups"),
        bias=call.optional("bias"),
        padding_mode=call.optional("padding_mode"),
    )
    return [layer]


def _linear(call: ConstructorCall) -> list[TypedLayer]:
    features, x = _declared(call, "in_features"), call.find_input()
    axis = None
    # PyTorch acts on a map's last axis. Where that does not fit, a flatten was forgotten.
    if features and x and x.channels_first and features.value == x.dims[-1] != x.sample.size:
        axis = x.layout[-1]
    units, bias = call.required("out_features"), call.optional("bias")
    return [call.layer("dense", in_features=features, units=units, bias=bias, axis=axis)]


def _pool(kind: str, call: ConstructorCall) -> list[TypedLayer]:
    call.need("return_indices", False)
    call.need("divisor_override", None)
    if isinstance(call.get("padding"), str):
        raise call.error("PyTorch's pools take their padding in numbers")
    layer = call.layer(
        f"{kind}{call.rank}d",
        kernel=call.required("kernel_size"),
        stride=call.optional("stride"),
        padding=call.optional("padding"),
        dilation=call.optional("dilation"),
        ceil_mode=call.optional("ceil_mode"),
        count_include_pad=call.optional("count_include_pad"),
    )
    return [layer]


def _adaptive_pool(kind: str, call: ConstructorCall) -> list[TypedLayer]:
    call.need("return_indices", False)
    size = call.required("output_size")
    if isinstance(size.value, list) and None in size.value:  # None keeps an axis as it is
        x = call.find_input()
        kept = (1,) * len(size.value)
        if x and x.spatial_rank == len(size.value):
            kept = x.spatial
        sizes = [n if asked is None else asked for asked, n in zip(size.value, kept, strict=True)]
        size = size._replace(value=sizes)
    return [call.layer(f"{kind}{call.rank}d", size=size)]


def _norm(call: ConstructorCall, kind: str, affine: Given, **keys: object) -> list[TypedLayer]:
    center = call.optional("bias", True)
    if affine.value is False:
        center = affine
    return [call.layer(kind, **keys, epsilon=call.optional("eps"), scale=affine, center=center)]


def _batch_norm(call: ConstructorCall) -> list[TypedLayer]:
    call.need("track_running_stats", True)
    kind, channels = f"batch_norm{call.rank}d", _declared(call, "num_features")
    return _norm(call, kind, call.optional("affine", True), in_channels=channels)


def _instance_norm(call: ConstructorCall) -> list[TypedLayer]:
    call.need("track_running_stats", False)
    kind, channels = f"instance_norm{call.rank}d", call.required("num_features")
    return _norm(call, kind, call.optional("affine", False), in_channels=channels)


def _group_norm(call: ConstructorCall) -> list[TypedLayer]:
    groups, channels = call.required("num_groups"), call.required("num_channels")
    affine = call.optional("affine", True)
    return _norm(call, "group_norm", affine, groups=groups, in_channels=channels)


def _layer_norm(call: ConstructorCall) -> list[TypedLayer]:
    size, x = call.required("normalized_shape"), call.find_input()
    if isinstance(size.value, list) and len(size.value) == 1:
        size = size._replace(value=size.value[0])
    if isinstance(size.value, list) or (x and x.channels_first):
        raise call.error("convplan can count LayerNorm only over channels that are the last axis")
    return _norm(call, "layer_norm", call.optional("elementwise_affine", True), in_channels=size)


def _flatten(call: ConstructorCall) -> list[TypedLayer]:
    call.need("start_dim", 1)
    call.need("end_dim", -1)
    return [call.layer("flatten")]


def _unflatten(call: ConstructorCall) -> list[TypedLayer]:
    call.required("dim")
    call.need("dim", 1, -1)
    shape, x = call.required("unflattened_size"), call.find_input()
    has_few_axes = isinstance(shape.value, list) and 1 <= len(shape.value) <= 4
    if (x and x.spatial_rank) or not has_few_axes:
        raise call.error("convplan can count Unflatten only from flat features to up to four axes")
    return [call.layer("reshape", shape=shape, layout=layout_for(len(shape.value), first=True))]


def _embedding(call: ConstructorCall) -> list[TypedLayer]:
    call.need("max_norm", None)
    vocabulary, dim = call.required("num_embeddings"), call.required("embedding_dim")
    return [call.layer("embedding", vocabulary=vocabulary, dim=dim)]


def _upsample(
    call: ConstructorCall, mode: str = "nearest", align_corners: bool | None = None
) -> list[TypedLayer]:
    call.need("recompute_scale_factor", None, False)
    layer = call.layer(
        "upsample",
        size=call.optional("size"),
        scale=call.optional("scale_factor"),
        mode=call.optional("mode", mode),
        align_corners=call.optional("align_corners", align_corners),
    )
    return [layer]


def _pad(mode: str | None, call: ConstructorCall) -> list[TypedLayer]:
    padding = call.required("padding")
    if isinstance(padding.value, list):
        if len(padding.value) != 2 * call.rank:
            raise call.error(f"padding takes one number or {2 * call.rank}")
        # PyTorch starts with the last axis.
        pairs = [padding.value[start : start + 2] for start in range(0, 2 * call.rank, 2)]
        padding = padding._replace(value=pairs[::-1])
    value = call.optional("value")
    return [call.layer(f"pad{call.rank}d", padding=padding, mode=mode, value=value)]


def _prelu(call: ConstructorCall) -> list[TypedLayer]:
    slopes, x = call.get("num_parameters", 1), call.find_input()
    if slopes == 1:
        return [call.layer("prelu")]
    if x and slopes != x.channels:
        raise call.error(f"num_parameters must be 1 or the number of channels, {x.channels}")
    return [call.layer("prelu", slopes="channel")]


def _softmax(kind: str, call: ConstructorCall) -> list[TypedLayer]:
    dim, x = call.get("dim"), call.find_input()
    if dim is None or x is None:
        return [call.layer(kind)]
    # PyTorch holds a map with its channels first, however its shape was typed.
    layout = "C" + x.axes if x.spatial_rank > 1 else x.sample.layout
    return [call.layer(kind, axis=Given(axis_letter(call, "dim", dim, layout), "dim"))]


def _gelu(call: ConstructorCall) -> list[TypedLayer]:
    call.need("approximate", "none", "tanh")
    return [call.layer("gelu", approximate=call.get("approximate") == "tanh")]


def _softplus(call: ConstructorCall) -> list[TypedLayer]:
    call.need("beta", 1)
    call.need("threshold", 20)
    return [call.layer("softplus")]


def _hardtanh(call: ConstructorCall) -> list[TypedLayer]:
    return [call.layer("clip", min=call.optional("min_val", -1), max=call.optional("max_val", 1))]


def _renamed(kind: str, parameters: str = "", **sources: str) -> Constructor:
    """A class whose arguments, where it has any, are keys of a kind under other names."""

    def read(call: ConstructorCall) -> list[TypedLayer]:
        return [call.layer(kind, **{key: call.optional(name) for key, name in sources.items()})]

    return Constructor(parameters, read)


_CONV = "out_channels kernel_size stride padding dilation groups bias padding_mode device dtype"
_TRANSPOSED = (
    "out_channels kernel_size stride padding output_padding groups bias dilation padding_mode "
    "device dtype"
)
_NORM = "eps momentum affine track_running_stats device dtype * bias"
_RANKED = {
    "Conv": Constructor(f"in_channels {_CONV}", partial(_conv, "conv")),
    "LazyConv": Constructor(_CONV, partial(_conv, "conv")),
    "ConvTranspose": Constructor(f"in_channels {_TRANSPOSED}", partial(_conv, "conv_transpose")),
    "LazyConvTranspose": Constructor(_TRANSPOSED, partial(_conv, "conv_transpose")),
    "MaxPool": Constructor(
        "kernel_size stride padding dilation return_indices ceil_mode", partial(_pool, "max_pool")
    ),
    "AvgPool": Constructor(
        "kernel_size stride padding ceil_mode count_include_pad * divisor_override",
        partial(_pool, "avg_pool"),
    ),
    "AdaptiveAvgPool": Constructor("output_size", partial(_adaptive_pool, "adaptive_avg_pool")),
    "AdaptiveMaxPool": Constructor(
        "output_size return_indices", partial(_adaptive_pool, "adaptive_max_pool")
    ),
    "BatchNorm": Constructor(f"num_features {_NORM}", _batch_norm),
    "LazyBatchNorm": Constructor(_NORM, _batch_norm),
    "InstanceNorm": Constructor(f"num_features {_NORM}", _instance_norm),
    "Dropout": _renamed("dropout", "p inplace", rate="p"),
    "ZeroPad": Constructor("padding", partial(_pad, None)),
    "ConstantPad": Constructor("padding value", partial(_pad, None)),
    "ReflectionPad": Constructor("padding", partial(_pad, "reflect")),
    "ReplicationPad": Constructor("padding", partial(_pad, "replicate")),
    "CircularPad": Constructor("padding", partial(_pad, "circular")),
}

CONSTRUCTORS = {
    **{f"{name}{rank}d": made for name, made in _RANKED.items() for rank in (1, 2, 3)},
    "Linear": Constructor("in_features out_features bias device dtype", _linear),
    "LazyLinear": Constructor("out_features bias device dtype", _linear),
    "Embedding": Constructor(
        "num_embeddings embedding_dim padding_idx max_norm norm_type scale_grad_by_freq sparse "
        "* device dtype",
        _embedding,
    ),
    "GroupNorm": Constructor("num_groups num_channels eps affine device dtype * bias", _group_norm),
    "LayerNorm": Constructor(
        "normalized_shape eps elementwise_affine bias device dtype", _layer_norm
    ),
    "LocalResponseNorm": _renamed(
        "lrn", "size alpha beta k", size="size", alpha="alpha", beta="beta", k="k"
    ),
    "Dropout": _RANKED["Dropout"],
    "Flatten": Constructor("start_dim end_dim", _flatten),
    "Unflatten": Constructor("dim unflattened_size", _unflatten),
    "Upsample": Constructor(
        "size scale_factor mode align_corners recompute_scale_factor", _upsample
    ),
    "UpsamplingNearest2d": Constructor("size scale_factor * mode", _upsample),
    "UpsamplingBilinear2d": Constructor(
        "size scale_factor * mode", partial(_upsample, mode="linear", align_corners=True)
    ),
    "PixelShuffle": _renamed("pixel_shuffle", "upscale_factor", scale="upscale_factor"),
    "ChannelShuffle": _renamed("channel_shuffle", "groups", groups="groups"),
    **{
        name: _renamed(name.lower(), "inplace")
        for name in ("ReLU", "ReLU6", "SiLU", "SELU", "Mish", "Hardswish", "Hardsigmoid")
    },
    **{name: _renamed(name.lower()) for name in ("Identity", "Sigmoid", "Tanh", "Softsign")},
    "LeakyReLU": _renamed("leaky_relu", "negative_slope inplace", slope="negative_slope"),
    "ELU": _renamed("elu", "alpha inplace", alpha="alpha"),
    "PReLU": Constructor("num_parameters init device dtype", _prelu),
    "GELU": Constructor("approximate", _gelu),
    "Softplus": Constructor("beta threshold", _softplus),
    "Hardtanh": Constructor("min_val max_val inplace", _hardtanh),
    "Softmax": Constructor("dim", partial(_softmax, "softmax")),
    "LogSoftmax": Constructor("dim", partial(_softmax, "log_softmax")),
}
