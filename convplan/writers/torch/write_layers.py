"""Each kind of layer as PyTorch modules. Those that need no module are in write_functions."""

import math
from collections.abc import Sequence

from convplan.geometry import Dims, Pair, Shape, Window, one_or_all
from convplan.graph.nodes import Node, shape_of
from convplan.layers import (
    Layer,
    activation,
    attention,
    axes,
    conv,
    dense,
    norm,
    patches,
    pool,
    recurrent,
    reshape,
    resize,
)
from convplan.passes.lower.pads import is_padded, margins, transposed_margins
from convplan.passes.lower.weights import reads_its_weights
from convplan.writers import lowering
from convplan.writers.source import Arg, Code, WrittenCall, bare, call

FACTORY = "{}()"
"""The head of an activation without settings, whose class a block can take as an argument."""

_ACTIVATIONS = {
    "relu": "nn.ReLU",
    "relu6": "nn.ReLU6",
    "silu": "nn.SiLU",
    "hardswish": "nn.Hardswish",
    "hardsigmoid": "nn.Hardsigmoid",
    "sigmoid": "nn.Sigmoid",
    "tanh": "nn.Tanh",
    "selu": "nn.SELU",
    "mish": "nn.Mish",
    "softplus": "nn.Softplus",
    "softsign": "nn.Softsign",
    "leaky_relu": "nn.LeakyReLU",
    "prelu": "nn.PReLU",
    "elu": "nn.ELU",
    "gelu": "nn.GELU",
    "abs": "Abs",
    "softmax": "nn.Softmax",
    "log_softmax": "nn.LogSoftmax",
}
_PADS = {
    "zeros": "Zero",
    "reflect": "Reflection",
    "replicate": "Replication",
    "circular": "Circular",
}


# What the lowering asks


def pads_itself(node: Node) -> bool:
    """PyTorch pads both ends alike, and a pool by at most half its kernel."""
    layer, x = node.layer, node.input_shapes[0]
    assert isinstance(layer, conv.Convolution | pool.Pool | patches.Unfold)
    if isinstance(layer, conv.ConvTranspose):
        axes = zip(layer.windows(x), transposed_margins(layer, x), strict=True)
        return all(0 <= before - after < max(w.stride, w.dilation) for w, (before, after) in axes)
    pads, windows = margins(layer, x), layer.windows(x)
    if any(before != after for before, after in pads):
        return False
    if not isinstance(layer, pool.Pool):
        return True
    is_small = any(n < window.kernel for n, window in zip(x.spatial, windows, strict=True))
    if is_small and layer.type == "avg_pool" and x.spatial_rank == 3:
        return False  # avg_pool3d refuses it, whatever its padding
    return all(pad <= w.kernel // 2 for (pad, _), w in zip(pads, windows, strict=True))


def must_separate(node: Node) -> bool:
    return isinstance(node.layer, norm.RmsNorm) and node.layer.center


def can_share(node: Node, owner: Node) -> bool:
    if isinstance(node.layer, attention.Attention | recurrent.Recurrent):
        return lowering.are_set_alike(node, owner)
    return not must_separate(node)


def lacks(node: Node) -> bool:
    layer, x = node.layer, node.input_shapes[0]
    match layer:
        case activation.Hardsigmoid():
            return layer.slope != 1 / 6
        case attention.DotProductAttention():
            return layer.causal and len(node.inputs) == 4
        case norm.LocalResponseNorm() | reshape.ChannelShuffle():
            return not x.spatial_rank
        case patches.Fold():
            y = shape_of(node.output)
            return any(before != after for before, after in margins(layer, y))
        case patches.Unfold() | reshape.PixelShuffle() | reshape.PixelUnshuffle():
            return x.spatial_rank != 2
        case pool.GlobalPool():
            return not layer.keep_dims
        case resize.Pad():
            return layer.axis is not None and layer.mode != "zeros"
        case resize.Upsample():
            return (layer.mode == "cubic" or layer.antialias) and x.spatial_rank != 2
    return node.type in ("average", "overwrite")


# Modules


def module(node: Node) -> WrittenCall | None:
    """The constructor of a layer's module. None for a layer that is written as a function."""
    if not node.inputs or reads_its_weights(node):
        return None
    layer, x, y = node.layer, node.input_shapes[0], shape_of(node.output)
    assert layer
    match layer:
        case activation.Activation():
            return _activation(layer, x)
        case norm.Channelwise():
            return _channelwise(layer, x)
        case conv.Convolution():
            return _convolution(layer, x)
        case pool.Pool():
            return _pool(layer, x, is_native=pads_itself(node))
        case recurrent.Recurrent():
            return _recurrent(layer, x)
        case resize.Resize():
            return _resize(layer, x, y)
        case reshape.Movement():
            return _movement(layer, x, y)
    return _other(layer, node.input_shapes, y)


def _other(layer: Layer, inputs: Sequence[Shape], y: Shape) -> WrittenCall | None:
    x = inputs[0]
    match layer:
        case pool.GlobalPool() | pool.AdaptivePool():
            kind = "Avg" if "avg" in layer.type else "Max"
            head = f"nn.Adaptive{kind}Pool{x.spatial_rank}d"
            return call(head, bare("output_size", one_or_all(y.spatial)))
        case dense.Embedding():
            table = bare("vocabulary", layer.vocabulary), bare("out_channels", layer.dim)
            return call("nn.Embedding", *table)
        case dense.Dense():
            sizes = bare("in_channels", x.dims[-1]), bare("out_channels", layer.units)
            return call("nn.Linear", *sizes, Arg("bias", layer.bias, True))
        case attention.Attention():
            memory = None
            if inputs[-1].channels != x.channels:
                memory = inputs[-1].channels
            return call(
                "nn.MultiheadAttention",
                bare("channels", x.channels),
                bare("heads", layer.heads),
                Arg("bias", layer.bias, True),
                Arg("kdim", memory, None),
                Arg("vdim", memory, None),
                Arg("batch_first", True),
            )
    return None


def _movement(layer: Layer, x: Shape, y: Shape) -> WrittenCall | None:
    match layer:
        case reshape.Dropout():
            return call("nn.Dropout", bare("dropout", layer.rate))
        case reshape.Identity():
            return call("nn.Identity")
        case axes.View(shape=(0, _)) if len(x.dims) > 2:
            return call("nn.Flatten")
        case reshape.Slice():
            bounds = Arg("start", layer.start, 0), Arg("stop", layer.stop, None)
            return call("Slice", *bounds, Arg("step", layer.step, 1), Arg("dim", layer.axis, 1))
        case reshape.ChannelShuffle():
            return call("nn.ChannelShuffle", bare("shuffle_groups", layer.groups))
        case reshape.PixelShuffle():
            return call("nn.PixelShuffle", bare("scale", layer.scale))
        case reshape.PixelUnshuffle():
            return call("nn.PixelUnshuffle", bare("scale", layer.scale))
        case patches.Unfold():
            return call("nn.Unfold", *window_args(layer, x))
        case patches.Fold():
            return call("nn.Fold", bare("output_size", y.spatial), *window_args(layer, y))
    return None


def _resize(layer: resize.Resize, x: Shape, y: Shape) -> WrittenCall | None:
    match layer:
        case resize.Pad(axis=None):
            return _pad(layer.margins(x, y), layer.mode, layer.value)
        case resize.Crop():
            return call("Crop", bare("margins", tuple(layer.margins(x, y))))
        case resize.Upsample(antialias=False):
            return call("nn.Upsample", *upsample_args(layer, x, y))
    return None


def upsample_args(layer: resize.Upsample, x: Shape, y: Shape) -> list[Arg]:
    modes = {
        "linear": {1: "linear", 2: "bilinear", 3: "trilinear"}[x.spatial_rank],
        "cubic": "bicubic",
        "nearest_exact": "nearest-exact",
    }
    target = Arg("size", one_or_all(y.spatial))
    if layer.scale:
        factors = (int(f) if f.is_integer() else f for f in layer.factors(x))
        target = Arg("scale_factor", one_or_all(factors))
    mode = Arg("mode", modes.get(layer.mode, layer.mode), "nearest")
    return [target, mode, Arg("align_corners", layer.align_corners, False)]


def _recurrent(layer: recurrent.Recurrent, x: Shape) -> WrittenCall:
    head = f"nn.{layer.type.upper()}"
    if isinstance(layer, recurrent.Gru) and not layer.reset_after:
        head = "ResetBeforeGRU"
    own = []
    if isinstance(layer, recurrent.Rnn):
        own = [Arg("nonlinearity", layer.nonlinearity, "tanh")]
    made = call(
        head,
        bare("in_channels", x.channels),
        bare("units", layer.units),
        *own,
        Arg("bias", layer.bias, True),
        Arg("batch_first", True),
        Arg("bidirectional", layer.bidirectional, False),
    )
    if len(layer.biases) == 1:
        return call("with_single_bias", made)
    return made


def _activation(layer: activation.Activation, x: Shape) -> WrittenCall:
    match layer:
        case activation.Softmax():
            return call(_ACTIVATIONS[layer.type], Arg("dim", layer.axis))
        case activation.Clip():
            return call("Clamp", Arg("low", layer.min, None), Arg("high", layer.max, None))
        case activation.LeakyRelu() if layer.slope != 0.01:
            return call("nn.LeakyReLU", bare("slope", layer.slope))
        case activation.Elu() if layer.alpha != 1:
            return call("nn.ELU", bare("alpha", layer.alpha))
        case activation.Gelu(approximate=True):
            return call("nn.GELU", Arg("approximate", "tanh"))
        case activation.Prelu(slopes="channel"):
            return call("nn.PReLU", bare("channels", x.channels))
        case activation.Prelu(slopes="value"):
            return call("PReLUPerValue", bare("shape", x.dims[1:]))
    return call(FACTORY, bare("activation", Code(_ACTIVATIONS[layer.type])))


def _channelwise(layer: norm.Channelwise, x: Shape) -> WrittenCall:
    match layer:
        case norm.Scale():
            return call("Scale", bare("channels", x.channels), Arg("bias", layer.bias, False))
        case norm.Rescale():
            per_channel = isinstance(layer.scale, tuple) or isinstance(layer.offset, tuple)
            head = "RescaleChannels" if per_channel else "Rescale"
            return call(head, Arg("scale", layer.scale, 1), Arg("offset", layer.offset, 0))
        case norm.LocalResponseNorm():
            keys = Arg("alpha", layer.alpha, 1e-4), Arg("beta", layer.beta, 0.75)
            return call(
                "nn.LocalResponseNorm", bare("size", layer.size), *keys, Arg("k", layer.k, 1)
            )
    assert isinstance(layer, norm.Norm)
    made = _norm(layer, x)
    if layer.scale == layer.center or isinstance(layer, norm.RmsNorm):
        return made
    unlearned = "bias" if layer.scale else "weight"
    return call("without", bare("unlearned", unlearned), made)


def _norm(layer: norm.Norm, x: Shape) -> WrittenCall:
    channels, epsilon = bare("channels", x.channels), Arg("eps", layer.epsilon, 1e-5)
    learns = layer.scale or layer.center
    if isinstance(layer, norm.LayerNorm):
        shape = layer.weight_shape(x)
        sizes = bare("channels", shape[0])
        if len(shape) > 1:
            sizes = bare("shape", shape)
        affine = Arg("elementwise_affine", learns, True)
        if isinstance(layer, norm.RmsNorm):
            return call("nn.RMSNorm", sizes, Arg("eps", layer.epsilon), affine)
        return call("nn.LayerNorm", sizes, epsilon, affine)
    if isinstance(layer, norm.BatchNorm):
        head = f"nn.BatchNorm{x.spatial_rank or 1}d"
        return call(head, channels, epsilon, Arg("affine", learns, True))
    if isinstance(layer, norm.GroupNorm):
        _need_several_values(x.size // layer.groups)
        groups = bare("norm_groups", layer.groups)
        return call("nn.GroupNorm", groups, channels, epsilon, Arg("affine", learns, True))
    _need_several_values(math.prod(x.spatial))
    head = f"nn.InstanceNorm{x.spatial_rank}d"
    return call(head, channels, epsilon, Arg("affine", learns, False))


def _need_several_values(normalised_together: int) -> None:
    if normalised_together == 1:
        message = "normalises single values, which PyTorch refuses"
        raise lowering.Inexpressible(message, "type", "remove it: its result is constant")


def sides(pads: Sequence[Pair]) -> Dims:
    """PyTorch lists the last axis first."""
    return tuple(side for pair in reversed(pads) for side in pair)


def _pad(pads: Sequence[Pair], mode: str = "zeros", value: float = 0) -> WrittenCall:
    margins = bare("margins", one_or_all(sides(pads)))
    if mode == "zeros" and value:
        return call(f"nn.ConstantPad{len(pads)}d", margins, bare("value", value))
    return call(f"nn.{_PADS[mode]}Pad{len(pads)}d", margins)


def window_args(layer: conv.Convolution | patches.Unfold | patches.Fold, x: Shape) -> list[Arg]:
    """The kernel, and then the arguments that PyTorch's functions take too."""
    kernels, strides, dilations = lowering.window_sizes(layer, x)
    pads, extra = margins(layer, x), []
    if isinstance(layer, conv.ConvTranspose):
        pads = transposed_margins(layer, x)
        extra = [Arg("output_padding", one_or_all(before - after for before, after in pads), 0)]
    return [
        bare("kernel_size", one_or_all(kernels)),
        Arg("stride", one_or_all(strides), 1),
        Arg("padding", one_or_all(before for before, _ in pads), 0),
        Arg("dilation", one_or_all(dilations), 1),
        *extra,
    ]


def _convolution(layer: conv.Convolution, x: Shape) -> WrittenCall:
    filters, groups = layer.grouping(x)
    kind = "ConvTranspose" if isinstance(layer, conv.ConvTranspose) else "Conv"
    return call(
        f"nn.{kind}{x.spatial_rank}d",
        bare("in_channels", x.channels),
        bare("out_channels", filters),
        *window_args(layer, x),
        Arg("groups", groups, 1),
        Arg("bias", layer.bias, True),
        Arg("padding_mode", layer.padding_mode, "zeros"),
    )


def _pool(layer: pool.Pool, x: Shape, is_native: bool) -> WrittenCall:
    windows, pads = layer.windows(x), margins(layer, x)
    if not is_native:  # the lowering has left only padding that does not count in a mean
        plain = [Window(window.kernel, window.stride) for window in windows]
        return call("PaddedMean", _pad(pads), _pool_call(layer, plain))
    ceil_mode = layer.ceil_mode and layer.padding != "same"
    exact = [
        w._replace(padding=pair, ceil_mode=ceil_mode) for w, pair in zip(windows, pads, strict=True)
    ]
    return _pool_call(layer, exact)


def _pool_call(layer: pool.Pool, windows: Sequence[Window]) -> WrittenCall:
    kernel, stride, dilation, pads, ceil_mode = zip(*windows, strict=True)
    head, own = "Max", Arg("dilation", one_or_all(dilation), 1)
    if isinstance(layer, pool.AvgPool):
        counts = layer.counts_padding or not is_padded(pads)
        head, own = "Avg", Arg("count_include_pad", counts, True)
    return call(
        f"nn.{head}Pool{len(windows)}d",
        bare("kernel_size", one_or_all(kernel)),
        Arg("stride", one_or_all(stride)),
        Arg("padding", one_or_all(before for before, _ in pads), 0),
        own,
        Arg("ceil_mode", ceil_mode[0], False),
    )
