"""Each kind of layer as Keras layers. Those that are operations are in write_functions."""

import math
from collections.abc import Sequence
from itertools import starmap
from operator import lt
from typing import NamedTuple

from convplan.geometry import Pair, Shape, Window, one_or_all
from convplan.graph.nodes import Node, shape_of
from convplan.layers import (
    Layer,
    activation,
    attention,
    conv,
    dense,
    norm,
    pool,
    recurrent,
    reshape,
    resize,
)
from convplan.layers.base import axis_position
from convplan.passes.lower.pads import (
    cuts_and_extras,
    is_padded,
    margins,
    pool_margins,
    transposed_margins,
)
from convplan.passes.lower.weights import reads_its_weights
from convplan.writers import lowering
from convplan.writers.keras.write_functions import function, keras_axis
from convplan.writers.source import Arg, Placeholder, WrittenCall, call

# Keras knows these by name, with the same settings. Its "leaky_relu" has another slope.
_BY_NAME = {"hardsigmoid": "hard_sigmoid", "hardswish": "hard_silu"} | {
    name: name
    for name in (
        "relu", "relu6", "silu", "sigmoid", "tanh", "selu", "mish", "softplus", "softsign", "elu",
        "gelu", "softmax", "log_softmax",
    )
}  # fmt: skip
_FILLS = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_LACKING = (
    "dot_product_attention", "variance", "normalize", "rms_norm", "pixel_unshuffle", "unfold",
    "fold", "overwrite",
)  # fmt: skip
_NOT_FOR_DEVICES = {
    "Interpolate": 'use a whole scale, or a size with the mode "nearest_exact" or "linear"',
    "TransposedConv": "use the same output_padding on each axis, and less than the stride",
}
"""Our own layers that a target has figures for but can't run, and what to do about each."""


class KerasStep(NamedTuple):
    """A layer or an operation. The first of a layer takes its operands; the rest form a chain."""

    call: WrittenCall
    role: str = ""  # what its name adds to the layer's


# What the lowering asks


def can_fuse(node: Node) -> bool:
    """Whether the layer's activation can be an argument of Keras's layer."""
    layer, x = node.layer, node.input_shapes[0]
    if not isinstance(layer, conv.Projection) or layer.activation not in _BY_NAME:
        return False
    if isinstance(layer, conv.Convolution):
        return not _is_beyond_keras(layer, x)
    return isinstance(layer, dense.Dense) and layer.axis in (None, "C")


def pads_itself(node: Node) -> bool:
    """Keras has only "valid", "same" and "causal", and a pool ignores the padding of "same"."""
    layer, x = node.layer, node.input_shapes[0]
    if isinstance(layer, conv.ConvTranspose):
        return not _is_beyond_keras(layer, x) and _is_same(layer, x)
    if isinstance(layer, conv.Convolution):
        is_plain = layer.padding_mode == "zeros" and not _is_beyond_keras(layer, x)
        return is_plain and _convolution_word(layer, x) != "valid"
    if isinstance(layer, pool.Pool):
        return _pool_word(layer, x) != "valid"
    return False


def must_separate(node: Node) -> bool:
    return node.type == "rms_norm"


def can_share(node: Node, owner: Node) -> bool:
    """Keras shares whole layers, each of which is built for one rank."""
    x, other = node.input_shapes[0], owner.input_shapes[0]
    has_as_many_axes = len(x.sample.dims) == len(other.sample.dims)
    is_same_rank = has_as_many_axes and x.spatial_rank == other.spatial_rank
    is_alike = lowering.are_set_alike(node, owner) and (is_same_rank or node.type == "dense")
    return is_alike and not must_separate(node)


def lacks(node: Node) -> bool:
    layer = node.layer
    if isinstance(layer, activation.Hardsigmoid):
        return layer.slope != 1 / 6
    if isinstance(layer, resize.Pad):
        return layer.axis is not None and layer.mode != "zeros"
    if node.type == "average":
        return len({x.dims for x in node.input_shapes}) > 1 or not shape_of(node.output).layout
    return node.type in _LACKING


# Layers


def parts(node: Node, network: lowering.Lowered, has_states: bool) -> list[KerasStep]:
    """`has_states` says of a recurrent layer whether its states are given or read."""
    if not network.plan.graph.target:
        return _parts(node, network, has_states)
    if made := _for_device(node):
        return [KerasStep(made)]
    found = _parts(node, network, has_states)
    if help := _NOT_FOR_DEVICES.get(found[0].call.head):
        message = "has settings that Keras's own layers lack, so TFLite Micro could not run it"
        raise lowering.Inexpressible(message, None, help)
    return found


def _for_device(node: Node) -> WrittenCall | None:
    """Where the usual layer is converted to an operator that the runtime has no kernel for."""
    layer = node.layer
    if isinstance(layer, resize.Pad) and layer.mode == "reflect":
        widths = lowering.pad_widths(layer, node.input_shapes[0], shape_of(node.output))
        return call("ops.pad", Placeholder(0), widths, Arg("mode", "reflect"))
    if isinstance(layer, resize.Upsample) and layer.mode.startswith("nearest"):
        x, y = node.input_shapes[0], shape_of(node.output)
        is_centred = layer.mode == "nearest_exact" and lowering.follows_sizes(layer, x, y)
        if x.spatial_rank == 2 and (is_centred or lowering.whole_factors(layer, x, y)):
            return call("layers.Resizing", *y.spatial, Arg("interpolation", "nearest"))
    return None


def _parts(node: Node, network: lowering.Lowered, has_states: bool) -> list[KerasStep]:
    layer = node.layer
    if isinstance(layer, conv.Convolution):
        if reads_its_weights(node):
            return _convolution_of_tensors(node, layer)
        return _convolution(layer, node.input_shapes[0])
    if isinstance(layer, recurrent.Recurrent):
        return [KerasStep(_recurrent(layer, has_states))]
    return [KerasStep(_layer(node) or function(node, network))]


def _layer(node: Node) -> WrittenCall | None:
    if not node.inputs:
        return None
    layer, x, y = node.layer, node.input_shapes[0], shape_of(node.output)
    match layer:
        case activation.Activation():
            return _activation(layer, x)
        case norm.Channelwise():
            return _channelwise(layer, x)
        case pool.Pool() | pool.GlobalPool() | pool.AdaptivePool():
            return _pool(layer, x, y)
        case resize.Resize():
            return _resize(layer, x, y)
        case reshape.Movement():
            return _movement(layer)
        case dense.Dense():
            return call("layers.Dense", layer.units, *_ending(layer))
        case dense.Embedding():
            return call("layers.Embedding", layer.vocabulary, layer.dim)
        case attention.Attention():
            features, bias = x.channels // layer.heads, Arg("use_bias", layer.bias, True)
            return call("layers.MultiHeadAttention", layer.heads, features, bias)
    return None


def _ending(layer: conv.Projection) -> list[Arg]:
    name = _BY_NAME.get(layer.activation)
    return [Arg("activation", name, None), Arg("use_bias", layer.bias, True)]


def _movement(layer: Layer) -> WrittenCall | None:
    match layer:
        case reshape.Dropout():
            return call("layers.Dropout", layer.rate)
        case reshape.ChannelShuffle():
            return call("ChannelShuffle", Arg("groups", layer.groups))
        case reshape.PixelShuffle():
            return call("PixelShuffle", Arg("scale", layer.scale))
    return None


def _resize(layer: resize.Resize, x: Shape, y: Shape) -> WrittenCall | None:
    match layer:
        case resize.Pad(axis=None) if layer.mode != "zeros":
            padding = tuple(layer.margins(x, y))
            return call("Pad", Arg("padding", padding), Arg("mode", _FILLS[layer.mode]))
        case resize.Pad(axis=None, value=0):
            return call(f"layers.ZeroPadding{x.spatial_rank}D", _margins(layer.margins(x, y)))
        case resize.Crop():
            return _crop(layer.margins(x, y))
        case resize.Upsample():
            return _upsample(layer, x, y)
    return None


def _channelwise(layer: norm.Channelwise, x: Shape) -> WrittenCall:
    match layer:
        case norm.LocalResponseNorm():
            keys = (Arg(key, getattr(layer, key)) for key in ("size", "alpha", "beta", "k"))
            return call("LocalResponseNorm", *keys)
        case norm.Scale():
            return call("Scale", Arg("bias", layer.bias, False))
        case norm.Rescale():
            return call("layers.Rescaling", layer.scale, Arg("offset", layer.offset, 0))
    assert isinstance(layer, norm.Norm)
    return _norm(layer)


def _recurrent(layer: recurrent.Recurrent, has_states: bool) -> WrittenCall:
    """Keras's own layers have one bias, except for a GRU that resets after the product."""
    own, biases = [], 1
    if isinstance(layer, recurrent.Gru):
        own = [Arg("reset_after", layer.reset_after, True)]
        if layer.reset_after:
            biases = 2
    if isinstance(layer, recurrent.Rnn):
        own = [Arg("nonlinearity", layer.nonlinearity, "tanh")]
    if has_states or len(layer.biases) not in (0, biases):
        return call(
            layer.type.upper(),
            layer.units,
            Arg("bidirectional", layer.bidirectional, False),
            Arg("sequences", layer.sequences, True),
            Arg("bias", layer.bias, True),
            Arg("single_bias", layer.single_bias, False),
            *own,
        )
    head = f"layers.{layer.type.upper()}"
    if isinstance(layer, recurrent.Rnn):
        head, own = "layers.SimpleRNN", [own[0]._replace(key="activation")]
    keys = Arg("use_bias", layer.bias, True), Arg("return_sequences", layer.sequences, False)
    made = call(head, layer.units, *own, *keys)
    if layer.bidirectional:
        return call("layers.Bidirectional", made)
    return made


def _axis(axis: str | int, x: Shape) -> Arg:
    return Arg("axis", keras_axis(axis_position(axis, x), x), -1)


def _activation(layer: activation.Activation, x: Shape) -> WrittenCall:
    match layer:
        case activation.Softmax(type="softmax"):
            return call("layers.Softmax", _axis(layer.axis, x))
        case activation.Softmax() if _axis(layer.axis, x).value != -1:
            return call("ops.log_softmax", Placeholder(0), _axis(layer.axis, x))
        case activation.Clip():
            low = -math.inf if layer.min is None else layer.min
            high = math.inf if layer.max is None else layer.max
            return call("ops.clip", Placeholder(0), low, high)
        case activation.LeakyRelu() if layer.slope < 0:  # which the layer refuses
            return call("ops.leaky_relu", Placeholder(0), layer.slope)
        case activation.LeakyRelu():
            return call("layers.LeakyReLU", layer.slope)
        case activation.Elu():
            return call("layers.ELU", Arg("alpha", layer.alpha, 1))
        case activation.Gelu(approximate=True):
            return call("ops.gelu", Placeholder(0), Arg("approximate", True))
        case activation.Prelu():
            counts = {"one": x.spatial_rank + 1, "channel": x.spatial_rank, "value": 0}
            shared = tuple(range(1, counts[layer.slopes] + 1))
            return call("layers.PReLU", Arg("shared_axes", shared, ()))
        case activation.Activation(type="abs"):
            return call("ops.absolute", Placeholder(0))
        case activation.Activation(type="relu"):
            return call("layers.ReLU")
    return call("layers.Activation", _BY_NAME[layer.type])


def _norm(layer: norm.Norm) -> WrittenCall:
    keys = (
        Arg("epsilon", layer.epsilon, 1e-3),
        Arg("center", layer.center, True),
        Arg("scale", layer.scale, True),
    )
    if isinstance(layer, norm.GroupNorm):
        return call("layers.GroupNormalization", Arg("groups", layer.groups), *keys)
    if isinstance(layer, norm.InstanceNorm):
        return call("layers.GroupNormalization", Arg("groups", -1), *keys)
    if isinstance(layer, norm.LayerNorm):
        return call("layers.LayerNormalization", Arg("axis", layer.axis, (-1,)), *keys)
    return call("layers.BatchNormalization", *keys)


def _margins(pads: Sequence[Pair]) -> object:
    if len({side for pair in pads for side in pair}) == 1:
        return pads[0][0]
    if len(pads) == 1:
        return pads[0]
    return tuple(pads)


def _crop(cuts: Sequence[Pair]) -> WrittenCall:
    return call(f"layers.Cropping{len(cuts)}D", _margins(cuts))


def _upsample(layer: resize.Upsample, x: Shape, y: Shape) -> WrittenCall:
    factors, linear = lowering.whole_factors(layer, x, y), layer.mode == "linear"
    by_sizes = lowering.follows_sizes(layer, x, y)
    if factors and layer.mode.startswith("nearest"):
        return call(f"layers.UpSampling{x.spatial_rank}D", one_or_all(factors))
    is_plain = by_sizes and not layer.align_corners and not layer.antialias
    if linear and x.spatial_rank == 2 and is_plain:
        if factors:
            return call(
                "layers.UpSampling2D", one_or_all(factors), Arg("interpolation", "bilinear")
            )
        return call("layers.Resizing", *y.spatial)
    target = Arg("size", y.spatial)
    if layer.scale:
        target = Arg("scale", layer.factors(x))
    return call(
        "Interpolate",
        Arg("mode", layer.mode),
        target,
        Arg("align_corners", layer.align_corners, False),
        Arg("antialias", layer.antialias, False),
    )


def _is_beyond_keras(layer: conv.Convolution, x: Shape) -> bool:
    _, strides, dilations = lowering.window_sizes(layer, x)
    if isinstance(layer, conv.ConvTranspose):
        if layer.groups > 1 or lowering.extends_past_stride(layer, x):
            return True
        extras = cuts_and_extras(layer, x)[1]
        # Keras 3.10 refuses an output_padding with a 0 in it.
        if 0 in extras and any(map(lt, _unasked_rows(layer, x), extras)):
            return True
    return bool(max(strides) > 1 and max(dilations) > 1)


def _own_convolution(layer: conv.Convolution, x: Shape) -> WrittenCall:
    kernel, strides, dilations = lowering.window_sizes(layer, x)
    filters, groups = layer.grouping(x)
    keys = {"kernel": kernel, "stride": strides, "dilation": dilations, "groups": groups}
    args = filters, *starmap(Arg, keys.items()), Arg("bias", layer.bias)
    if isinstance(layer, conv.ConvTranspose):
        return call("TransposedConv", *args, Arg("output_padding", cuts_and_extras(layer, x)[1]))
    return call("StridedDilatedConv", *args)


def _steps(layer: conv.Convolution, x: Shape) -> list[Arg]:
    _, strides, dilations = lowering.window_sizes(layer, x)
    return [Arg("strides", one_or_all(strides), 1), Arg("dilation_rate", one_or_all(dilations), 1)]


def _convolution(layer: conv.Convolution, x: Shape) -> list[KerasStep]:
    if _is_beyond_keras(layer, x):
        return [KerasStep(_own_convolution(layer, x)), *_activated(layer)]
    filters, groups = layer.grouping(x)
    window = one_or_all(window.kernel for window in layer.windows(x)), *_steps(layer, x)
    if isinstance(layer, conv.ConvTranspose):
        padding, cuts = _transposed_padding(layer, x)
        head = f"layers.Conv{x.spatial_rank}DTranspose"
        return [KerasStep(call(head, filters, *window, *padding, *_ending(layer))), *_cropped(cuts)]
    keys = [Arg("padding", _convolution_word(layer, x), "valid"), *_ending(layer)]
    if isinstance(layer, conv.DepthwiseConv) and x.spatial_rank < 3:
        multiplier = Arg("depth_multiplier", layer.multiplier, 1)
        return [
            KerasStep(call(f"layers.DepthwiseConv{x.spatial_rank}D", *window, multiplier, *keys))
        ]
    head = f"layers.Conv{x.spatial_rank}D"
    return [KerasStep(call(head, filters, *window, Arg("groups", groups, 1), *keys))]


def _cropped(cuts: Sequence[Pair]) -> list[KerasStep]:
    if not is_padded(cuts):
        return []
    return [KerasStep(_crop(cuts), "crop")]


def _activated(layer: conv.Convolution) -> list[KerasStep]:
    if layer.activation == "identity":
        return []
    return [KerasStep(call("layers.Activation", _BY_NAME[layer.activation]), "act")]


def _convolution_of_tensors(node: Node, layer: conv.Convolution) -> list[KerasStep]:
    """A convolution that reads its weights, and so has no padding of its own."""
    x = node.input_shapes[0]
    weights = {name: Placeholder(number) for number, name in enumerate(node.borrowed, 1)}
    made = call("ops.conv", Placeholder(0), weights["kernel"], *_steps(layer, x))
    cuts: list[Pair] = []
    if isinstance(layer, conv.ConvTranspose):
        if _is_beyond_keras(layer, x):
            message = "shares or reads weights, and Keras has no such operation with its settings"
            raise lowering.Inexpressible(message, "weights_from", "give it weights of its own")
        padding, cuts = _transposed_padding(layer, x)
        made = call("TransposedConvWith", *_steps(layer, x), *padding)
    elif layer.bias:
        made = call("ops.add", made, weights["bias"])
    return [KerasStep(made), *_cropped(cuts), *_activated(layer)]


def _convolution_word(layer: conv.Convolution, x: Shape) -> str:
    return _padding_word(layer.windows(x), x, margins(layer, x), causal=layer.type == "conv")


def _padding_word(
    windows: Sequence[Window], x: Shape, pads: Sequence[Pair], causal: bool = False
) -> str:
    """Keras's word for the same windows; "valid" where it has none."""

    def placed(window: Window, n: int, padding: Pair | str) -> Pair:
        other = window._replace(padding=padding, ceil_mode=False)
        return other.pads(n)[0], other.output(n)

    if not is_padded(pads):
        return "valid"
    axes = list(zip(windows, x.spatial, pads, strict=True))
    words = ["same"]
    if causal and x.spatial_rank == 1:
        words.append("causal")
    for word in words:
        if all(placed(w, n, word) == placed(w, n, pair) for w, n, pair in axes):
            return word
    return "valid"


def _is_same(layer: conv.ConvTranspose, x: Shape) -> bool:
    """Whether the layer cuts what Keras's "same" does."""
    cuts = transposed_margins(layer, x)
    same = [window._replace(padding="same").trims() for window in layer.windows(x)]
    # On PyTorch, Keras 3.10 misplaces a "same" that cuts more from one end than from the other.
    return is_padded(cuts) and cuts == same and all(before == after for before, after in same)


def _transposed_padding(layer: conv.ConvTranspose, x: Shape) -> tuple[list[Arg], list[Pair]]:
    """The layer's arguments, and what is left to crop."""
    if _is_same(layer, x):
        return [Arg("padding", "same")], []
    cuts, extras = cuts_and_extras(layer, x)
    unasked = _unasked_rows(layer, x)
    if 0 not in extras:
        return [Arg("output_padding", one_or_all(extras), one_or_all(unasked))], cuts
    axes = zip(cuts, unasked, extras, strict=True)
    return [], [(before, after + rows - extra) for (before, after), rows, extra in axes]


def _unasked_rows(layer: conv.ConvTranspose, x: Shape) -> list[int]:
    """Left to itself, Keras fills the last stride where the kernel is shorter than that."""
    return [max(window.stride - window.span, 0) for window in layer.windows(x)]


def _pooling(layer: Layer, x: Shape) -> str:
    kind = "Average" if "avg" in layer.type else "Max"
    return f"{kind}Pooling{x.spatial_rank}D"


def _pool_call(layer: Layer, x: Shape, windows: Sequence[Window], word: str) -> WrittenCall:
    kernel, strides, _, _, _ = map(one_or_all, zip(*windows, strict=True))
    keys = Arg("strides", strides, kernel), Arg("padding", word, "valid")
    return call(f"layers.{_pooling(layer, x)}", kernel, *keys)


def _pool_word(layer: pool.Pool, x: Shape) -> str:
    windows, (zeros, ignored) = layer.windows(x), pool_margins(layer, x)
    if is_padded(zeros) or any(window.dilation > 1 for window in windows):
        return "valid"
    # On PyTorch, a 3D mean refuses an input smaller than its kernel, even under "same".
    is_small = any(n < window.kernel for n, window in zip(x.spatial, windows, strict=True))
    if is_small and isinstance(layer, pool.AvgPool) and x.spatial_rank == 3:
        return "valid"
    return _padding_word(windows, x, ignored)


def _pool(
    layer: pool.Pool | pool.GlobalPool | pool.AdaptivePool, x: Shape, y: Shape
) -> WrittenCall:
    if isinstance(layer, pool.GlobalPool):
        return call(f"layers.Global{_pooling(layer, x)}", Arg("keepdims", layer.keep_dims, False))
    if isinstance(layer, pool.AdaptivePool):
        even = list(filter(None, map(lowering.even_windows, x.spatial, y.spatial)))
        if len(even) == x.spatial_rank:
            return _pool_call(layer, x, [Window(*window) for window in even], "valid")
        # Keras has layers for this only from 3.13.
        head = "AdaptiveMean" if layer.type == "adaptive_avg_pool" else "AdaptiveMax"
        return call(head, Arg("size", y.spatial))
    kernel, strides, dilations = lowering.window_sizes(layer, x)
    keys = Arg("kernel", kernel), Arg("stride", strides)
    word, ignored = _pool_word(layer, x), pool_margins(layer, x).ignored
    if max(dilations) > 1:
        return call("DilatedMaxPool", *keys, Arg("dilation", dilations))
    if word == "valid" and is_padded(ignored):
        return call("PaddedMean", *keys, Arg("padding", tuple(ignored)))
    return _pool_call(layer, x, layer.windows(x), word)
