"""ONNX's operators as layers, by name."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from convplan.geometry import Pair, Window
from convplan.interop.onnx.constants import slices_of, target_shape
from convplan.interop.onnx.node import Node
from convplan.interop.tracing import arithmetic, learning, parts, spatial
from convplan.interop.tracing.operands import Array, Unsupported
from convplan.interop.tracing.view import View


def _pairs(pads: Sequence[int]) -> list[Pair]:
    """ONNX lists all the beginnings, then all the ends."""
    half = len(pads) // 2
    return list(zip(pads[:half], pads[half:], strict=True))


def _window(node: Node, kernel: Sequence[int]) -> dict[str, Any]:
    ones = [1] * len(kernel)
    stride, dilation = tuple(node.get("strides", ones)), tuple(node.get("dilations", ones))
    automatic = node.get("auto_pad")
    padding: Any = _pairs(node.get("pads", [0, 0] * len(kernel)))
    if automatic == "SAME_UPPER":
        padding = "same"
    elif automatic == "SAME_LOWER":
        rows = zip(kernel, stride, dilation, node.x.dims[2:], strict=True)
        padding = [Window(k, s, d, "same").pads(n)[::-1] for k, s, d, n in rows]
    return {"stride": stride, "padding": padding, "dilation": dilation}


def _conv(node: Node) -> View:
    kernel = node.weights(1)
    window = _window(node, kernel.dims[2:])
    return learning.conv(node.name, node.x, kernel, node.weights(2), node.get("group", 1), **window)


def _conv_transpose(node: Node) -> View:
    kernel, bias, x = node.weights(1), node.weights(2), node.x
    window, rank = _window(node, kernel.dims[2:]), len(kernel.dims) - 2
    extras = window["output_padding"] = node.get("output_padding", [0] * rank)
    automatic = node.get("auto_pad", "")
    sizes = node.get("output_shape")
    if automatic == "SAME_UPPER" and not sizes and not any(extras):
        window["padding"] = "same"
    elif sizes or automatic.startswith("SAME"):
        sizes = sizes or [n * s for n, s in zip(x.dims[2:], window["stride"], strict=True)]
        windows = map(Window, kernel.dims[2:], window["stride"], window["dilation"])
        rows = zip(windows, x.dims[2:], extras, sizes[-rank:], strict=True)
        totals = [w.transposed_output(n, extra) - size for w, n, extra, size in rows]
        pads = [(max(total, 0) // 2, (max(total, 0) + 1) // 2) for total in totals]
        window["padding"] = pads if automatic == "SAME_UPPER" else [pair[::-1] for pair in pads]
        window["output_padding"] = [e - min(t, 0) for e, t in zip(extras, totals, strict=True)]
    return learning.conv(node.name, x, kernel, bias, node.get("group", 1), True, **window)


def _pool(type: str, node: Node) -> View:
    kernel = node.attributes["kernel_shape"]
    keys = {"kernel": kernel, **_window(node, kernel)}
    # Automatic padding fixes the size, whatever ceil_mode says.
    keys["ceil_mode"] = bool(node.get("ceil_mode")) and node.get("auto_pad", "NOTSET") == "NOTSET"
    if type == "avg_pool":
        if set(keys.pop("dilation")) != {1}:
            raise Unsupported("it is dilated")
        keys["count_include_pad"] = bool(node.get("count_include_pad"))
    return spatial.pool(type, node.name, node.x, len(kernel), **keys)


def _global_pool(how: str, node: Node) -> View:
    return spatial.adaptive_pool(how, node.name, node.x, [1] * (len(node.x.dims) - 2))


def _reduce(how: str, node: Node) -> View:
    axes = node.numbers(1, "axes")
    if not axes and node.get("noop_with_empty_axes"):
        return node.x
    operator = arithmetic.total if how == "sum" else partial(spatial.reduce, how)
    return operator(node.name, node.x, axes, bool(node.get("keepdims", 1)))


def _gemm(node: Node) -> View:
    bias = node.weights(2, neutral=0) if node.get("beta", 1) else None
    if node.get("transA") or node.get("alpha", 1) != 1 or (bias and node.get("beta", 1) != 1):
        raise Unsupported("it scales or transposes its input")
    return learning.dense(node.name, node.x, node.weights(1), bias, not node.get("transB"))


def _batch_norm(node: Node) -> View:
    scale, bias, mean = node.weights(1, neutral=1), node.weights(2, neutral=0), node.weights(3)
    epsilon = node.get("epsilon", 1e-5)
    return learning.norm("batch_norm", node.name, node.x, scale, bias, mean, epsilon=epsilon)


def _instance_norm(node: Node) -> View:
    x, epsilon = node.x, node.get("epsilon", 1e-5)
    whole = x.of(x.base)
    # PyTorch writes a group norm as an instance norm on a view with a row for each group.
    grouped = not x.order and not x.letters and len(x.dims) == 3 and x.dims[0] == x.batch
    if grouped and whole.letters and whole.letters[1] == "C" and whole.dims[1] % x.dims[1] == 0:
        keys = {"groups": x.dims[1], "epsilon": epsilon}
        return learning.norm("group_norm", node.name, whole, None, None, **keys).reshape("", x.dims)
    scale, bias = node.weights(1, neutral=1), node.weights(2, neutral=0)
    return learning.norm("instance_norm", node.name, x, scale, bias, epsilon=epsilon)


def _group_norm(node: Node) -> View:
    keys = {"groups": node.attributes["num_groups"], "epsilon": node.get("epsilon", 1e-5)}
    scale, bias = node.weights(1, neutral=1), node.weights(2, neutral=0)
    return learning.norm("group_norm", node.name, node.x, scale, bias, **keys)


def _layer_norm(node: Node) -> View:
    x, scale, bias = node.x, node.weights(1, neutral=1), node.weights(2, neutral=0)
    axes = len(x.dims) - x.axis(node.get("axis", -1))
    return learning.layer_norm(node.name, x, axes, scale, bias, node.get("epsilon", 1e-5))


def _lrn(node: Node) -> View:
    keys = {key: node.get(key) for key in ("size", "alpha", "beta")}
    return node.x.by_channel(1).layer("lrn", node.name, **keys, k=node.get("bias"))


def _prelu(node: Node) -> View:
    slope = node.weights(1)
    return learning.prelu(node.name, node.x, slope, arithmetic.channel_axis(node.x, slope))


def _activation(type: str, node: Node, **attributes: str) -> View:
    """`attributes` gives ONNX's name for each key. The defaults are the same."""
    keys = {
        key: node.attributes[name] for key, name in attributes.items() if name in node.attributes
    }
    return arithmetic.activation(type, node.name, node.x, **keys)


def _hardsigmoid(node: Node) -> View:
    if node.get("beta", 0.5) != 0.5:
        raise Unsupported("its beta is not 0.5")
    slope = node.get("alpha", 0.2)
    keys = {} if math.isclose(slope, 1 / 6, rel_tol=1e-5) else {"slope": slope}
    return arithmetic.activation("hardsigmoid", node.name, node.x, **keys)


def _swish(node: Node) -> View:
    if node.get("alpha", 1) != 1:
        raise Unsupported("its alpha is not 1")
    return _activation("silu", node)


def _clip(node: Node) -> View:
    low, high = node.number(1, "min"), node.number(2, "max")
    return arithmetic.activation("clip", node.name, node.x, min=low, max=high)


def _softmax(type: str, node: Node) -> View:
    x = node.x
    axis = x.axis(node.get("axis", -1 if node.opset >= 13 else 1))
    if node.opset >= 13 or set(x.dims[axis + 1 :]) <= {1}:
        return arithmetic.softmax(type, node.name, x, axis)
    # Earlier opsets normalise over all the axes from this one on.
    flat = x.flatten("", axis, len(x.dims))
    return arithmetic.softmax(type, node.name, flat, axis).reshape("", x.dims)


def _combine(how: str, node: Node) -> View:
    operands = [node.operand(position) for position in range(len(node.inputs))]
    first = node.x if len(operands) != 2 else operands[0]
    y = reduce(partial(arithmetic.combine, how, node.name), operands[1:], first)
    assert isinstance(y, View)
    return y


def _mean(node: Node) -> View:
    count = Array.scalar(len(node.inputs))
    return arithmetic.combine("divide", node.name, _combine("add", node), count)


def _dropout(node: Node) -> View:
    return node.x.lettered()[0].layer("dropout", node.name, rate=node.number(1, "ratio"))


def _flatten(node: Node) -> View:
    x, axis = node.x, node.get("axis", 1)
    return x.reshape(node.name, (math.prod(x.dims[:axis]), math.prod(x.dims[axis:])))


def _reshape(node: Node) -> View:
    shape = node.constant(1)
    assert shape
    return node.x.reshape(node.name, target_shape(node.x.dims, shape))


def _slice(node: Node) -> View:
    settings = [node.constant(position) for position in range(1, len(node.inputs))]
    slices = slices_of([None, *settings], node.attributes, len(node.x.dims))
    return parts.cut(node.name, node.x, slices)


def _split(node: Node) -> list[View]:
    x = node.x
    axis = x.axis(node.get("axis", 0))
    even = -(-x.dims[axis] // node.outputs)
    sizes = node.numbers(1, "split") or parts.pieces(x.dims[axis], even)
    return parts.split(node.name, x, axis, sizes)


def _gather(node: Node) -> View:
    ids = node.inputs[1]
    if isinstance(ids, View) and node.get("axis", 0) == 0:
        return learning.embedding(node.name, ids, node.weights(0))
    x, indices = node.x, node.constant(1)
    axis = x.axis(node.get("axis", 0))
    if indices and x.dims == (math.prod(indices.dims),) and set(x.base.shape.spatial) == {1}:
        return x.reshape(node.name, indices.dims)  # how PyTorch restrides a pooled map
    if not indices or indices.dims not in ((), (1,)):
        raise Unsupported("it takes more than one position")
    (index,) = indices.numbers
    y = parts.cut(node.name, x, {axis: slice(index, index + 1 or None)})
    return y if indices.dims else y.squeeze("", [axis])


def _pad(node: Node) -> View:
    x, value = node.x, node.number(2, "value")
    axes = map(x.axis, node.numbers(3) or range(len(x.dims)))
    margins = dict(zip(axes, _pairs(node.numbers(1, "pads")), strict=True))
    return spatial.pad(node.name, x, margins, node.get("mode", "constant"), value or 0)


def _resize(node: Node) -> View:
    x, old = node.x, node.opset < 11
    sizes, factors = node.numbers(3), node.numbers(1 if old else 2, "scales")
    mode, grid = node.get("mode", "nearest"), node.get("coordinate_transformation_mode")
    grid = grid or ("asymmetric" if old else "half_pixel")
    if node.get("antialias") or node.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Unsupported("it antialiases or keeps the aspect ratio")
    if grid == "tf_crop_and_resize":
        raise Unsupported("it crops")
    kept = list(x.dims) if sizes else [1] * len(x.dims)
    axes = map(x.axis, node.get("axes", range(len(x.dims))))
    given = dict(zip(axes, sizes or factors, strict=True))
    target = [given.get(axis, n) for axis, n in enumerate(kept)]
    keys = {
        "mode": "nearest_exact" if mode == "nearest" and "half_pixel" in grid else mode,
        "align_corners": mode == "linear" and grid == "align_corners",
    }
    order = list(range(len(x.dims)))
    if target[1] != kept[1] and target[-1] == kept[-1]:  # the channels are last
        order.insert(1, order.pop())
    if target[0] != kept[0] or target[order[1]] != kept[order[1]]:
        raise Unsupported("it resizes the batch or the channels")
    wanted = [target[axis] for axis in order[2:]]
    x = x.permute("", order)
    y = spatial.resize(node.name, x, wanted if sizes else None, wanted, **keys)
    return y.permute("", [order.index(axis) for axis in range(len(order))])


def _depth_to_space(node: Node) -> View:
    x, scale = node.x.plain(first=True), node.attributes["blocksize"]
    if node.get("mode", "DCR") == "DCR":  # TensorFlow's order of channels
        x = x.layer("channel_shuffle", "", groups=scale**2)
    return x.layer("pixel_shuffle", node.name, scale=scale)


def _concat(node: Node) -> View:
    inputs: Any = node.inputs
    return parts.concat(node.name, inputs, node.attributes["axis"])


_PLAIN = {
    "Relu": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh", "HardSwish": "hardswish", "Selu": "selu",
    "Mish": "mish", "Softplus": "softplus", "Softsign": "softsign", "Abs": "abs", "Erf": "erf",
    "Exp": "exp", "Log": "log", "Sqrt": "sqrt",
}  # fmt: skip
_COMBINING = {
    "Add": "add", "Sum": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide",
    "Pow": "power", "Max": "maximum", "Min": "minimum",
}  # fmt: skip

OPERATORS: dict[str, Callable[[Node], View | Sequence[View]]] = {
    **{op: partial(_activation, type) for op, type in _PLAIN.items()},
    **{op: partial(_combine, how) for op, how in _COMBINING.items()},
    **dict.fromkeys(["Identity", "Cast", "CastLike"], lambda node: node.x),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": partial(_pool, "max_pool"),
    "AveragePool": partial(_pool, "avg_pool"),
    "GlobalAveragePool": partial(_global_pool, "avg"),
    "GlobalMaxPool": partial(_global_pool, "max"),
    "ReduceMean": partial(_reduce, "avg"),
    "ReduceMax": partial(_reduce, "max"),
    "ReduceSum": partial(_reduce, "sum"),
    "Gemm": _gemm,
    "MatMul": lambda node: learning.dense(node.name, node.x, node.weights(1), None, True),
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": _instance_norm,
    "GroupNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "LRN": _lrn,
    "PRelu": _prelu,
    "LeakyRelu": partial(_activation, "leaky_relu", slope="alpha"),
    "Elu": partial(_activation, "elu", alpha="alpha"),
    "Gelu": lambda node: arithmetic.activation(
        "gelu", node.name, node.x, approximate=node.get("approximate") == "tanh"
    ),
    "Swish": _swish,
    "HardSigmoid": _hardsigmoid,
    "Clip": _clip,
    "Softmax": partial(_softmax, "softmax"),
    "LogSoftmax": partial(_softmax, "log_softmax"),
    "Mean": _mean,
    "Neg": lambda node: arithmetic.combine("multiply", node.name, node.x, Array.scalar(-1)),
    "Dropout": _dropout,
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Squeeze": lambda node: node.x.squeeze(node.name, node.numbers(1, "axes")),
    "Unsqueeze": lambda node: node.x.unsqueeze(node.name, node.numbers(1, "axes")),
    "Transpose": lambda node: node.x.permute(
        node.name, node.get("perm", range(len(node.x.dims))[::-1])
    ),
    "Concat": _concat,
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "Pad": _pad,
    "Resize": _resize,
    "Upsample": _resize,
    "DepthToSpace": _depth_to_space,
    "Tile": lambda node: parts.tile(node.name, node.x, node.numbers(1)),
    "Expand": lambda node: spatial.expand(node.name, node.x, node.numbers(1)),
}
