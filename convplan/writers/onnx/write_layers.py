"""Each kind of layer as ONNX nodes, in forms that onnxruntime runs."""

import math
from collections.abc import Sequence

from convplan.geometry import Dims, Pair, Shape
from convplan.graph.nodes import Node, shape_of
from convplan.layers import activation, conv, dense, norm, pool, reshape, resize
from convplan.layers.recurrent import Recurrent
from convplan.passes.lower.pads import cuts_and_extras, is_padded, margins, pool_margins
from convplan.writers import lowering
from convplan.writers.lowering import Inexpressible
from convplan.writers.onnx.write_functions import write_function
from convplan.writers.onnx.write_graph import GraphWriter
from convplan.writers.onnx.write_recurrent import recurrent
from convplan.writers.onnx.write_resize import upsample

_ACTIVATIONS = {
    "relu": "Relu",
    "hardswish": "HardSwish",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "selu": "Selu",
    "mish": "Mish",
    "softplus": "Softplus",
    "softsign": "Softsign",
    "abs": "Abs",
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
}
_PADS = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_MOST_WINDOWS = 1024
_LACKING = (
    "attention", "dot_product_attention", "average", "variance", "normalize", "rms_norm",
    "channel_shuffle", "pixel_unshuffle", "unfold", "fold", "roll", "overwrite",
)  # fmt: skip


# What the lowering asks


def pads_itself(node: Node) -> bool:
    layer, x = node.layer, node.input_shapes[0]
    if isinstance(layer, conv.Convolution):
        return layer.padding_mode == "zeros"
    if not isinstance(layer, pool.Pool):
        return False
    zeros, ignored = pool_margins(layer, x)
    if isinstance(layer, pool.AvgPool):
        return not (is_padded(zeros) and is_padded(ignored))
    # onnxruntime wants the padding below the kernel, whatever the dilation.
    return all(max(pair) < w.kernel for pair, w in zip(ignored, layer.windows(x), strict=True))


def must_separate(node: Node) -> bool:
    return node.type == "rms_norm"


def can_share(node: Node, owner: Node) -> bool:
    """The shape of an initializer may depend on the rank of the layer's input."""
    is_same_rank = node.input_shapes[0].spatial_rank == owner.input_shapes[0].spatial_rank
    return not must_separate(node) and (is_same_rank or node.type not in ("scale", "prelu"))


def lacks(node: Node) -> bool:
    layer, x = node.layer, node.input_shapes[0]
    if isinstance(layer, reshape.PixelShuffle):
        return x.spatial_rank != 2
    if isinstance(layer, resize.Upsample):
        return (layer.mode == "cubic" or layer.antialias) and x.spatial_rank != 2
    return node.type in _LACKING


# Nodes


def write(g: GraphWriter, node: Node) -> None:
    inputs, layer = g.begin(node), node.layer
    match layer:
        case activation.Activation():
            _activation(g, layer, node.input_shapes[0])
        case norm.Channelwise():
            _channelwise(g, layer, node.input_shapes[0])
        case conv.Projection() | pool.Pool() | pool.GlobalPool() | pool.AdaptivePool():
            _windowed(g, node)
        case resize.Resize():
            _resize(g, node)
        case dense.Embedding():
            table = g.weight("table", (layer.vocabulary, layer.dim))
            g.node("Gather", table, inputs[0], main=True)
        case Recurrent():
            recurrent(g, node, layer, inputs)
        case _:
            write_function(g, node, inputs)
    if len(node.outputs) == 1:  # a layer with several has named each
        g.end(node.output)


def _windowed(g: GraphWriter, node: Node) -> None:
    layer, x = node.layer, node.input_shapes[0]
    match layer:
        case conv.Convolution():
            _convolution(g, layer, x)
        case dense.Dense():
            _dense(g, layer, x)
        case pool.Pool():
            _pool(g, layer, x)
        case _:
            op = "AveragePool" if "avg" in node.type else "MaxPool"
            _adaptive(g, op, x, shape_of(node.output))


def _channelwise(g: GraphWriter, layer: norm.Channelwise, x: Shape) -> None:
    match layer:
        case norm.Norm():
            _norm(g, layer, x)
        case norm.LocalResponseNorm():
            _lrn(g, layer, x)
        case norm.Scale():
            g.then("Mul", g.weight("scale", _per_channel(x)), main=True)
            if layer.bias:
                g.then("Add", g.weight("bias", _per_channel(x)))
        case norm.Rescale():
            g.then("Mul", _number_or_per_channel(g, layer.scale, x), main=True)
            if layer.offset:
                g.then("Add", _number_or_per_channel(g, layer.offset, x))


def _number_or_per_channel(g: GraphWriter, value: float | tuple[float, ...], x: Shape) -> str:
    if isinstance(value, tuple):
        return g.floats(value, _per_channel(x))
    return g.floats(value)


def _resize(g: GraphWriter, node: Node) -> None:
    layer, x, y = node.layer, node.input_shapes[0], shape_of(node.output)
    match layer:
        case resize.Pad():
            settings = [g.integers(_sides(lowering.pad_widths(layer, x, y)))]
            if layer.mode == "zeros" and layer.value:
                settings.append(g.constant(layer.value, node.output.dtype))
            g.then("Pad", *settings, mode=_PADS[layer.mode], main=True)
        case resize.Crop():
            starts = [before for before, _ in layer.margins(x, y)]
            stops = [start + n for start, n in zip(starts, y.spatial, strict=True)]
            g.then(
                "Slice", *map(g.integers, (starts, stops, range(2, x.spatial_rank + 2))), main=True
            )
        case resize.Upsample():
            upsample(g, layer, x, y)


def _per_channel(x: Shape) -> Dims:
    return (x.channels, *[1] * x.spatial_rank)


def _sides(pads: Sequence[Pair]) -> list[int]:
    """All the beginnings, then all the ends."""
    return [before for before, _ in pads] + [after for _, after in pads]


def _reshape(g: GraphWriter, sizes: Dims) -> None:
    g.then("Reshape", g.integers([0, *sizes]))  # 0 keeps the batch size


def _activation(g: GraphWriter, layer: activation.Activation, x: Shape) -> None:
    match layer:
        case activation.Softmax():
            g.then(_ACTIVATIONS[layer.type], axis=layer.axis, main=True)
        case activation.Clip():
            bounds = ["" if b is None else g.floats(b) for b in (layer.min, layer.max)]
            g.then("Clip", *bounds, main=True)
        case activation.LeakyRelu():
            g.then("LeakyRelu", alpha=layer.slope, main=True)
        case activation.Elu():
            g.then("Elu", alpha=layer.alpha, main=True)
        case activation.Gelu():
            approximation = "tanh" if layer.approximate else "none"
            g.then("Gelu", approximate=approximation, main=True)
        case activation.Hardsigmoid():
            g.then("HardSigmoid", alpha=layer.slope, main=True)
        case activation.Prelu():
            shapes = {"one": (1,), "channel": _per_channel(x), "value": x.dims[1:]}
            g.then("PRelu", g.weight("slope", shapes[layer.slopes]), main=True)
        case activation.Activation(type="relu6"):
            g.then("Clip", g.floats(0), g.floats(6), main=True)
        case activation.Activation(type="silu"):
            g.node("Mul", g.last, g.then("Sigmoid"), main=True)
        case _:
            g.then(_ACTIVATIONS[layer.type], main=True)


def _convolution(g: GraphWriter, layer: conv.Convolution, x: Shape) -> None:
    kernel, strides, dilations = lowering.window_sizes(layer, x)
    filters, groups = layer.grouping(x)
    keys = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "group": groups}
    if isinstance(layer, conv.ConvTranspose):
        if lowering.extends_past_stride(layer, x):
            raise Inexpressible(
                "has an output_padding that is not below its stride, as onnxruntime demands",
                "output_padding",
                "lower output_padding, and add the rows with a pad layer",
            )
        op = "ConvTranspose"
        pads, keys["output_padding"] = cuts_and_extras(layer, x)
        weights = [g.weight("kernel", (x.channels, filters // groups, *kernel))]
        if not g.layer.shares and g.layer.borrowed:
            weights = [_as_transposed_kernel(g, weights[0], groups, filters // groups, kernel)]
    else:
        op, pads = "Conv", margins(layer, x)
        weights = [g.weight("kernel", (filters, x.channels // groups, *kernel))]
    if layer.bias:
        weights.append(g.weight("bias", (filters,)))
    g.then(op, *weights, pads=_sides(pads), main=True, **keys)


def _as_transposed_kernel(g: GraphWriter, tensor: str, groups: int, each: int, kernel: Dims) -> str:
    """From (filters, channels of a group, …) to (channels, filters of a group, …)."""
    x = g.last
    g.node("Reshape", tensor, g.integers([groups, each, -1, math.prod(kernel)]))
    g.then("Transpose", perm=(0, 2, 1, 3))
    tensor = g.then("Reshape", g.integers([-1, each, *kernel]))
    g.last = x
    return tensor


def _dense(g: GraphWriter, layer: dense.Dense, x: Shape) -> None:
    kernel = g.weight("kernel", (x.dims[-1], layer.units))
    bias = []
    if layer.bias:
        bias.append(g.weight("bias", (layer.units,)))
    if len(x.dims) == 2:
        g.then("Gemm", kernel, *bias, main=True)
        return
    g.then("MatMul", kernel, main=True)
    if bias:
        g.then("Add", *bias)


def _pool(g: GraphWriter, layer: pool.Pool, x: Shape) -> None:
    kernel, strides, dilations = lowering.window_sizes(layer, x)
    keys = {"kernel_shape": kernel, "strides": strides}
    zeros, ignored = pool_margins(layer, x)
    if isinstance(layer, pool.MaxPool):
        g.then("MaxPool", pads=_sides(ignored), dilations=dilations, main=True, **keys)
    elif is_padded(ignored):
        g.then("AveragePool", pads=_sides(ignored), main=True, **keys)
    else:
        g.then("AveragePool", pads=_sides(zeros), count_include_pad=1, main=True, **keys)


def _adaptive(g: GraphWriter, op: str, x: Shape, y: Shape) -> None:
    """ONNX has no adaptive pool. Where the windows along an axis differ, each is pooled apart."""
    if math.prod(y.spatial) == 1:
        g.then(f"Global{op}", main=True)
        if not y.spatial_rank:
            g.then("Flatten")
        return
    windows = list(map(lowering.even_windows, x.spatial, y.spatial))
    for axis, (n, out) in enumerate(zip(x.spatial, y.spatial, strict=True)):
        if windows[axis]:
            continue
        if out > _MOST_WINDOWS:
            raise Inexpressible(
                f"has {out:,} uneven windows along {x.axes[axis]}, and ONNX has no adaptive pool",
                "size",
                f"choose a size that divides {n}, or one of at most {_MOST_WINDOWS:,}",
            )
        whole, pooled = g.last, []
        for i in range(out):
            start, stop = i * n // out, -(-(i + 1) * n // out)
            g.node("Slice", whole, *(g.integers([value]) for value in (start, stop, axis + 2)))
            kernel = [1] * x.spatial_rank
            kernel[axis] = stop - start
            pooled.append(g.then(op, kernel_shape=kernel))
        g.node("Concat", *pooled, axis=axis + 2)
    if any(windows):
        kernels, strides = zip(*(window or (1, 1) for window in windows), strict=True)
        g.then(op, kernel_shape=kernels, strides=strides, main=True)


def _norm(g: GraphWriter, layer: norm.Norm, x: Shape) -> None:
    shape = layer.weight_shape(x)

    def array(key: str, learned: bool, value: float) -> str:
        if learned:
            return g.weight(key, shape)
        return g.filled(shape, value)

    arrays = [array("scale", layer.scale, 1)]
    if layer.center or layer.type != "layer_norm":
        arrays.append(array("bias", layer.center, 0))
    if isinstance(layer, norm.BatchNorm):
        arrays += [g.weight(key, shape) for key in layer.buffers([x])]
        g.then("BatchNormalization", *arrays, epsilon=layer.epsilon, main=True)
    elif isinstance(layer, norm.GroupNorm):
        groups = layer.groups
        g.then("GroupNormalization", *arrays, num_groups=groups, epsilon=layer.epsilon, main=True)
    elif isinstance(layer, norm.InstanceNorm):
        g.then("InstanceNormalization", *arrays, epsilon=layer.epsilon, main=True)
    else:
        g.then("LayerNormalization", *arrays, axis=-len(shape), epsilon=layer.epsilon, main=True)


def _lrn(g: GraphWriter, layer: norm.LocalResponseNorm, x: Shape) -> None:
    """onnxruntime's LRN takes only 2D maps, odd sizes and positive constants."""
    sizes, positions = x.dims[1:], math.prod(x.spatial)
    if layer.size % 2 and min(layer.alpha, layer.beta) > 0:
        if x.spatial_rank != 2:
            _reshape(g, (x.channels, positions, 1))
        g.then("LRN", size=layer.size, alpha=layer.alpha, beta=layer.beta, bias=layer.k, main=True)
        if x.spatial_rank != 2:
            _reshape(g, sizes)
        return
    values = g.last
    g.then("Mul", values)
    _reshape(g, (1, x.channels, positions))
    pads = _sides([(layer.size // 2, (layer.size - 1) // 2), (0, 0)])
    g.then("AveragePool", kernel_shape=[layer.size, 1], pads=pads, count_include_pad=1)
    _reshape(g, sizes)
    for op, constant in (("Mul", layer.alpha), ("Add", layer.k), ("Pow", layer.beta)):
        g.then(op, g.floats(constant))
    g.node("Div", values, g.last, main=True)
