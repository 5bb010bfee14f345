"""Each kind of layer as ONNX nodes, in forms that onnxruntime runs."""

import math
from collections.abc import Sequence

from onnx import TensorProto

from convplan.geometry import Dims, Pair, Shape
from convplan.interop import lowering
from convplan.interop.lowering import Inexpressible, is_padded
from convplan.interop.onnx.write_graph import GraphWriter
from convplan.interop.onnx.write_resize import upsample
from convplan.layers import Layer, activation, conv, dense, merge, norm, pool, reshape, resize
from convplan.planner.plan import PlannedLayer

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
_MERGES = {"add": "Add", "average": "Add", "subtract": "Sub", "multiply": "Mul", "maximum": "Max"}
_PADS = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_END = 2**63 - 1
_MOST_WINDOWS = 1024


def lower(g: GraphWriter, layer: PlannedLayer, tokens: set[str]) -> None:
    inputs, y = g.begin(layer), layer.output
    for role, settings, x in lowering.stages(layer):
        match settings:
            case activation.Activation():
                _activation(g, settings, x, main=not role)
            case merge.Elementwise():
                _elementwise(g, settings, inputs, layer.input_shapes, y)
            case merge.Concat():
                g.node("Concat", *inputs, axis=lowering.position(settings.axis, x, True), main=True)
            case dense.Embedding():
                if layer.from_[0] not in tokens:
                    g.then("Squeeze", g.integers([1]))
                    g.then("Cast", to=TensorProto.INT64)
                table = g.weight("table", (settings.vocabulary, settings.dim), 1)
                g.node("Gather", table, g.last, main=True)
                _transpose(g, lowering.to_last(1, x.spatial_rank + 2)[1])
            case _:
                _layer(g, settings, x, y)
    g.end()


def _layer(g: GraphWriter, layer: Layer, x: Shape, y: Shape) -> None:
    match layer:
        case conv.Convolution():
            _convolution(g, layer, x)
        case dense.Dense():
            _dense(g, layer, x)
        case pool.Pool():
            _pool(g, layer, x)
        case pool.GlobalPool() | pool.AdaptivePool():
            _adaptive(g, "AveragePool" if "avg" in layer.type else "MaxPool", x, y)
        case norm.Norm():
            _norm(g, layer, x)
        case norm.LocalResponseNorm():
            _lrn(g, layer, x)
        case norm.Scale():
            g.then("Mul", g.weight("scale", _per_channel(x)), main=True)
            if layer.bias:
                g.then("Add", g.weight("bias", _per_channel(x)))
        case norm.Rescale():
            scale, offset = (
                (value, _per_channel(x) if isinstance(value, tuple) else None)
                for value in (layer.scale, layer.offset)
            )
            g.then("Mul", g.floats(*scale), main=True)
            if layer.offset:
                g.then("Add", g.floats(*offset))
        case reshape.Flatten() | reshape.Reshape() | reshape.Permute():
            moves = lowering.moves(layer, x, y, first=True)
            for move in moves:
                if move.order:
                    g.then("Transpose", perm=move.order, main=len(moves) == 1)
                else:
                    _reshape(g, move.sizes, main=True)
            if not moves:
                g.then("Identity", main=True)
        case reshape.Dropout() if layer.rate < 1:  # ONNX has no rate of 1
            g.then("Dropout", g.floats(layer.rate), main=True)
        case reshape.Identity():
            g.then("Identity", main=True)
        case reshape.Slice():
            axis = lowering.position(layer.axis, x, True)
            stop = _END if layer.stop is None else layer.stop
            bounds = [g.integers([value]) for value in (layer.start, stop, axis, layer.step)]
            g.then("Slice", *bounds, main=True)
        case reshape.ChannelShuffle():
            _reshape(g, (layer.groups, x.channels // layer.groups, *x.spatial))
            _transpose(g, (0, 2, 1, *range(3, x.spatial_rank + 3)))
            _reshape(g, lowering.sizes(y, True), main=True)
        case reshape.PixelShuffle() if x.spatial_rank == 2:
            g.then("DepthToSpace", blocksize=layer.scale, mode="CRD", main=True)
        case reshape.PixelShuffle():
            _reshape(g, (y.channels, *[layer.scale] * x.spatial_rank, *x.spatial))
            _transpose(
                g,
                (0, 1, *(i for a in range(2, x.spatial_rank + 2) for i in (a + x.spatial_rank, a))),
            )
            _reshape(g, lowering.sizes(y, True), main=True)
        case resize.Pad():
            _pad(g, layer.margins(x, y), layer.mode, layer.value, main=True)
        case resize.Crop():
            starts = [before for before, _ in layer.margins(x, y)]
            stops = [start + n for start, n in zip(starts, y.spatial, strict=True)]
            g.then(
                "Slice", *map(g.integers, (starts, stops, range(2, x.spatial_rank + 2))), main=True
            )
        case resize.Upsample():
            upsample(g, layer, x, y)
        case _:
            raise lowering.no_mapping(layer)


def _per_channel(x: Shape) -> Dims:
    return (x.channels, *[1] * x.spatial_rank)


def _sides(pads: Sequence[Pair]) -> list[int]:
    """All the beginnings, then all the ends."""
    return [pair[side] for side in (0, 1) for pair in pads]


def _transpose(g: GraphWriter, order: Dims) -> None:
    if list(order) != sorted(order):
        g.then("Transpose", perm=order)


def _reshape(g: GraphWriter, sizes: Dims, main: bool = False) -> None:
    if len(sizes) == 1:
        g.then("Flatten", main=main)
    else:
        g.then("Reshape", g.integers([0, *sizes]), main=main)  # 0 keeps the batch size


def _pad(
    g: GraphWriter, pads: Sequence[Pair], mode: str = "zeros", value: float = 0, main: bool = False
) -> None:
    fill = [g.floats(value)] if mode == "zeros" and value else []
    g.then("Pad", g.integers(_sides([(0, 0), (0, 0), *pads])), *fill, mode=_PADS[mode], main=main)


def _activation(g: GraphWriter, layer: activation.Activation, x: Shape, main: bool) -> None:
    match layer:
        case activation.Softmax():
            axis = lowering.position(layer.axis, x, True)
            g.then(_ACTIVATIONS[layer.type], axis=axis, main=main)
        case activation.Clip():
            bounds = ["" if b is None else g.floats(b) for b in (layer.min, layer.max)]
            g.then("Clip", *bounds, main=main)
        case activation.LeakyRelu():
            g.then("LeakyRelu", alpha=layer.slope, main=main)
        case activation.Elu():
            g.then("Elu", alpha=layer.alpha, main=main)
        case activation.Gelu():
            g.then("Gelu", approximate="tanh" if layer.approximate else "none", main=main)
        case activation.Hardsigmoid():
            g.then("HardSigmoid", alpha=layer.slope, main=main)
        case activation.Prelu():
            shapes = {"one": (1,), "channel": _per_channel(x), "value": lowering.sizes(x, True)}
            g.then("PRelu", g.weight("slope", shapes[layer.slopes]), main=main)
        case activation.Activation(type="relu6"):
            g.then("Clip", g.floats(0), g.floats(6), main=main)
        case activation.Activation(type="silu"):
            g.node("Mul", g.last, g.then("Sigmoid"), main=main)
        case _:
            g.then(_ACTIVATIONS[layer.type], main=main)


def _elementwise(
    g: GraphWriter,
    layer: merge.Elementwise,
    inputs: Sequence[str],
    shapes: Sequence[Shape],
    y: Shape,
) -> None:
    operands = [
        name
        if x.spatial_rank == y.spatial_rank
        else g.node("Unsqueeze", name, g.integers(range(2, y.spatial_rank + 2)))
        for name, x in zip(inputs, shapes, strict=True)
    ]
    g.last = operands[0]
    for number, operand in enumerate(operands[1:], 2):
        g.then(_MERGES[layer.type], operand, main=number == len(operands))
    if layer.type == "average":
        g.then("Div", g.floats(len(operands)))


def _convolution(g: GraphWriter, layer: conv.Convolution, x: Shape) -> None:
    kernel, strides, dilations, _, _ = zip(*layer.windows(x), strict=True)
    filters, groups = layer.grouping(x)
    keys = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "group": groups}
    if isinstance(layer, conv.ConvTranspose):
        if lowering.extends_past_stride(layer, x):
            raise Inexpressible(
                "has an output_padding that is not below its stride, as onnxruntime demands",
                "output_padding",
                "lower output_padding, and add the rows with a pad layer",
            )
        op, shape = "ConvTranspose", (x.channels, filters // groups, *kernel)
        pads, keys["output_padding"] = lowering.cuts_and_extras(layer, x)
    else:
        op, shape = "Conv", (filters, x.channels // groups, *kernel)
        pads = lowering.margins(layer, x)
        if layer.padding_mode != "zeros" and is_padded(pads):
            _pad(g, pads, layer.padding_mode)
            pads = [(0, 0)] * x.spatial_rank
    weights = [g.weight("kernel", shape, x.channels // groups * math.prod(kernel))]
    if layer.bias:
        weights.append(g.weight("bias", (filters,)))
    g.then(op, *weights, pads=_sides(pads), main=True, **keys)


def _dense(g: GraphWriter, layer: dense.Dense, x: Shape) -> None:
    kernel = g.weight("kernel", (layer.features(x), layer.units), layer.features(x))
    bias = [g.weight("bias", (layer.units,))] if layer.bias else []
    if not x.spatial_rank:
        g.then("Gemm", kernel, *bias, main=True)
        return
    there, back = lowering.to_last(
        lowering.position(layer.axis or "C", x, True), x.spatial_rank + 2
    )
    _transpose(g, there)
    g.then("MatMul", kernel, main=True)
    if bias:
        g.then("Add", *bias)
    _transpose(g, back)


def _pool(g: GraphWriter, layer: pool.Pool, x: Shape) -> None:
    kernel, strides, dilations, _, _ = zip(*layer.windows(x), strict=True)
    keys = {"kernel_shape": kernel, "strides": strides}
    zeros, ignored = lowering.pool_margins(layer, x)
    if isinstance(layer, pool.MaxPool):
        # onnxruntime wants the padding below the kernel, whatever the dilation.
        if any(max(pair) >= k for pair, k in zip(ignored, kernel, strict=True)):
            _pad(g, ignored, value=-math.inf)
            ignored = zeros
        g.then("MaxPool", pads=_sides(ignored), dilations=dilations, main=True, **keys)
    elif is_padded(ignored):
        if is_padded(zeros):
            _pad(g, zeros)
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
            kernel = [stop - start if a == axis else 1 for a in range(x.spatial_rank)]
            pooled.append(g.then(op, kernel_shape=kernel))
        g.node("Concat", *pooled, axis=axis + 2)
    if any(windows):
        kernels, strides = zip(*(window or (1, 1) for window in windows), strict=True)
        g.then(op, kernel_shape=kernels, strides=strides, main=True)


def _norm(g: GraphWriter, layer: norm.Norm, x: Shape) -> None:
    shape = (x.channels,)

    def array(key: str, learned: bool, value: float) -> str:
        return g.weight(key, shape) if learned else g.filled(shape, value)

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
        there, back = lowering.to_last(1, x.spatial_rank + 2)
        _transpose(g, there)
        g.then("LayerNormalization", *arrays, epsilon=layer.epsilon, main=True)
        _transpose(g, back)


def _lrn(g: GraphWriter, layer: norm.LocalResponseNorm, x: Shape) -> None:
    """onnxruntime's LRN takes only 2D maps, odd sizes and positive constants."""
    sizes, positions = lowering.sizes(x, True), math.prod(x.spatial)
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
