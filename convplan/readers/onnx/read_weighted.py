"""ONNX's convolutions, pools, matrix products, norms and attention."""

import math
from collections.abc import Sequence
from typing import Any

from convplan.geometry import Dims, Pair, Window, one_or_all
from convplan.graph.builder import Weight
from convplan.graph.formulas import computed
from convplan.graph.nodes import Value
from convplan.graph.stored import AS_IT_IS, Arrangement
from convplan.readers.einsum import written_out
from convplan.readers.errors import NoRule
from convplan.readers.onnx.constants import Invalid, KnownTensor
from convplan.readers.onnx.operation import Number, Operation, reads, sizes_of
from convplan.readers.translator import transposed_kernel
from convplan.text import dims, quoted

TRANSPOSED = Arrangement(order=(1, 0))
_WINDOW = "auto_pad dilations kernel_shape pads strides"
_GLOBAL_POOLS = {"GlobalAveragePool": "global_avg_pool", "GlobalMaxPool": "global_max_pool"}
_LAYER_NORMS = {"LayerNormalization": "layer_norm", "RMSNormalization": "rms_norm"}


def pairs_of(pads: Sequence[Number]) -> list[Pair]:
    """ONNX lists all the beginnings, and then all the ends."""
    half = len(pads) // 2
    return list(zip(pads[:half], pads[half:], strict=True))


def _per_axis(op: Operation, attribute: str, least: int, each: int = 1) -> Dims:
    """An attribute with so many numbers for each spatial axis. They default to `least`."""
    length = each * (op.rank - 2)
    numbers = tuple(op.get(attribute) or [least] * length)
    if len(numbers) != length or min(numbers) < least:
        raise Invalid(f"its {attribute} must be {length} numbers of at least {least}")
    return numbers


def _automatic_padding(op: Operation) -> str:
    automatic = str(op.get("auto_pad") or "NOTSET")
    if automatic not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise Invalid(f"its auto_pad is {quoted(automatic)}")
    if automatic != "NOTSET" and "Conv" in op.operator and "pads" in op.attributes:
        raise Invalid("it has both auto_pad and pads")
    return automatic


def _padding(op: Operation, x: Value, kernel: Dims) -> Any:
    automatic = _automatic_padding(op)
    if automatic == "VALID":
        return "valid"
    if automatic == "NOTSET":
        pads = pairs_of(_per_axis(op, "pads", 0, each=2))
        # A pool that is given one number for both ends may pad only as far as in PyTorch.
        is_wide = any(max(pair) > size // 2 for size, pair in zip(kernel, pads, strict=True))
        if is_wide and op.operator.endswith("Pool"):
            return pads
        return [one_or_all(pair) for pair in pads]
    dilations = _per_axis(op, "dilations", 1)
    if op.operator.endswith("Pool") and max(dilations) > 1:
        raise NoRule("runtimes do not agree on how auto_pad pads a dilated pool")
    if automatic == "SAME_UPPER":
        return "same"
    padding = []
    strides, sizes = _per_axis(op, "strides", 1), op.builder.sizes(x)[2:]
    for taps, dilation, stride, size in zip(kernel, dilations, strides, sizes, strict=True):
        total = (taps - 1) * dilation
        if stride != 1:
            total = computed("max", total - (size - 1) % stride, 0)
        padding.append((total - total // 2, total // 2))
    return padding


def _kernel_dims(op: Operation) -> Dims:
    sizes = op.dims(1)
    if len(sizes) != op.rank or tuple(op.get("kernel_shape", sizes[2:])) != sizes[2:]:
        raise Invalid(f"its kernel ({dims(sizes)}) does not suit its input or its kernel_shape")
    if op.get("group") < 1:
        raise Invalid("its group is less than 1")
    return sizes


def _kernel_and_bias(op: Operation, arrangement: Arrangement = AS_IT_IS) -> dict[str, Weight]:
    weights = {"kernel": op.weight(1, arrangement)}
    if op.has(2):
        weights["bias"] = _vector(op, 2)
    return weights


def _vector(op: Operation, position: int) -> Weight:
    if len(op.dims(position)) != 1:
        raise Invalid(f"it has an array of {dims(op.dims(position))} where it needs a list")
    return op.weight(position)


@reads("Conv", attributes=f"{_WINDOW} group")
def _conv(op: Operation) -> Value:
    x = op.map()
    filters, channels_per_group, *kernel = _kernel_dims(op)
    return op.layer(
        "conv",
        [x],
        filters=filters,
        kernel=kernel,
        stride=_per_axis(op, "strides", 1),
        padding=_padding(op, x, tuple(kernel)),
        dilation=_per_axis(op, "dilations", 1),
        groups=op.get("group"),
        in_channels=channels_per_group * op.get("group"),
        bias=op.has(2),
        weights=_kernel_and_bias(op),
    )


@reads("ConvTranspose", attributes=f"{_WINDOW} group output_padding output_shape")
def _conv_transpose(op: Operation) -> Value:
    x, groups = op.map(), op.get("group")
    channels, filters_per_group, *kernel = sizes = _kernel_dims(op)
    if channels % groups:
        raise Invalid(f"its {channels} input channels do not divide into {groups} groups")
    strides, dilations = _per_axis(op, "strides", 1), _per_axis(op, "dilations", 1)
    padding, output_padding = _trims(op, x, list(map(Window, kernel, strides, dilations)))
    return op.layer(
        "conv_transpose",
        [x],
        filters=filters_per_group * groups,
        kernel=kernel,
        stride=strides,
        padding=padding,
        output_padding=output_padding,
        dilation=dilations,
        groups=groups,
        in_channels=channels,
        bias=op.has(2),
        weights=_kernel_and_bias(op, transposed_kernel(sizes, groups)),
    )


def _trims(op: Operation, x: Value, windows: Sequence[Window]) -> tuple[Any, Sequence[Number]]:
    """A transposed convolution's padding and output padding."""
    automatic, extras = _automatic_padding(op), _per_axis(op, "output_padding", 0)
    if any(extra >= w.stride for w, extra in zip(windows, extras, strict=True)):
        raise Invalid("its output_padding is not less than its stride")
    if op.get("output_shape"):
        sizes, wanted = op.builder.sizes(x)[2:], op.get("output_shape")[-len(windows) :]
        rows = zip(windows, sizes, extras, wanted, strict=True)
        totals = [int(w.transposed_output(n, extra) - out) for w, n, extra, out in rows]
    elif automatic.startswith("SAME"):
        # Where the kernel is shorter than the stride, onnxruntime adds no rows.
        totals = [max(w.span + e - w.stride, 0) for w, e in zip(windows, extras, strict=True)]
    else:
        return _padding(op, x, tuple(window.kernel for window in windows)), extras
    trims = [(max(total, 0) // 2, (max(total, 0) + 1) // 2) for total in totals]
    if automatic != "SAME_UPPER":
        trims = [(after, before) for before, after in trims]
    return trims, [extra - min(total, 0) for extra, total in zip(extras, totals, strict=True)]


# `storage_order` only concerns the indices, which make the layer opaque where they are read.
@reads("MaxPool", "AveragePool", attributes=f"{_WINDOW} ceil_mode count_include_pad storage_order")
def _pool(op: Operation) -> Value:
    x, kernel = op.map(), _per_axis(op, "kernel_shape", 1)
    dilations = _per_axis(op, "dilations", 1)
    if op.operator == "AveragePool" and max(dilations) > 1:
        raise NoRule("it is dilated")
    pads = pairs_of(_per_axis(op, "pads", 0, each=2))
    if any(max(pair) >= size for pair, size in zip(pads, kernel, strict=True)):
        raise Invalid("its pads are not smaller than its kernel")
    padding = _padding(op, x, kernel)
    keys = {
        "kernel": kernel,
        "stride": _per_axis(op, "strides", 1),
        "padding": padding,
        "ceil_mode": bool(op.get("ceil_mode")) and not op.get("auto_pad").startswith("SAME"),
    }
    if op.operator == "MaxPool":
        return op.layer("max_pool", [x], dilation=dilations, **keys)
    return op.layer("avg_pool", [x], count_include_pad=bool(op.get("count_include_pad")), **keys)


@reads(*_GLOBAL_POOLS)
def _global_pool(op: Operation) -> Value:
    return op.layer(_GLOBAL_POOLS[op.operator], [op.map()], keep_dims=True)


# Products


def _is_kernel(op: Operation) -> bool:
    """True where the second input is a matrix that the file holds."""
    kernel = op.tensor(1)
    return isinstance(kernel, KnownTensor) and kernel.is_learned and len(kernel.dims) == 2


def _dense(op: Operation, x: Value, units_first: bool, bias: Weight | None = None) -> Value:
    if units_first:
        units, features = op.dims(1)
        arrangement = TRANSPOSED
    else:
        features, units = op.dims(1)
        arrangement = AS_IT_IS
    if x.shape and x.shape.channels_first:
        x = op.builder.without_letters(x)
    weights = {"kernel": op.weight(1, arrangement)}
    if bias is not None:
        weights["bias"] = bias
    return op.layer(
        "dense", [x], units=units, in_features=features, bias=bias is not None, weights=weights
    )


@reads("MatMul")
def _matmul(op: Operation) -> Value:
    if _is_kernel(op) and op.rank:
        return _dense(op, op.value(), units_first=False)
    return op.layer("matmul", op.values())


@reads("Gemm", attributes="alpha beta transA transB")
def _gemm(op: Operation) -> Value:
    takes_rank = op.rank == 2 or (op.opset >= 29 and op.rank > 0)
    if not takes_rank or len(op.dims(1)) != 2:
        raise Invalid(f"it multiplies {dims(op.dims())} by {dims(op.dims(1))}, not two matrices")
    builder, x = op.builder, op.value()
    alpha, beta, units_first = op.get("alpha"), op.get("beta"), bool(op.get("transB"))
    rows, columns = op.dims(1)
    units = rows if units_first else columns
    if op.get("transA") and op.rank > 1:
        x = builder.layer("transpose", [x], order=(*range(op.rank - 2), -1, -2))
    adds = op.has(2) and beta != 0 and not _is_fixed(op, 2, 0)
    if _is_kernel(op) and adds and alpha == beta == 1 and op.dims(2) in ((units,), (1, units)):
        return _dense(op, x, units_first, op.weight(2))
    if _is_kernel(op):
        y = _dense(op, x, units_first)
    elif units_first:
        y = op.layer("matmul", [x, builder.layer("transpose", [op.value(1)], order=(1, 0))])
    else:
        y = op.layer("matmul", [x, op.value(1)])
    if alpha != 1:
        y = builder.layer("rescale", [y], scale=alpha)
    if not adds:
        return y
    term = op.value(2)
    if beta != 1:
        term = builder.layer("rescale", [term], scale=beta)
    return _keeping_shape(op, "add", y, term)


def _keeping_shape(op: Operation, type: str, y: Value, other: Value) -> Value:
    """Arithmetic in which only the second tensor may stretch."""
    result = op.builder.elementwise(type, [y, other])
    if sizes_of(result) != sizes_of(y):
        raise Invalid(f"its array of {other.shape} does not stretch to {y.shape}")
    return result


def _is_fixed(op: Operation, position: int, number: float) -> bool:
    """True for an input that is not learned, and is this number throughout."""
    tensor = op.tensor(position)
    return isinstance(tensor, KnownTensor) and tensor.is_known and tensor.is_all(number)


@reads("Einsum", attributes="equation")
def _einsum(op: Operation) -> Value:
    equation = op.get("equation")
    if equation.count(",") + 1 != len(op.inputs):
        raise Invalid("its equation does not have a term for each input")
    if len(op.inputs) > 2:
        raise NoRule("it has more than two inputs")
    ranks = [len(op.dims(position)) for position in range(len(op.inputs))]
    return op.layer("einsum", op.values(), equation=str(written_out(equation, ranks)))


@reads("Attention", attributes="is_causal scale q_num_heads kv_num_heads")
def _attention(op: Operation) -> Value:
    if any(map(op.has, range(4, len(op.inputs)))):
        raise NoRule("it has a cache of keys and values")
    if op.has(3) and op.dims(3)[-1:] != op.dims(1)[-2:-1]:
        raise NoRule("its mask is shorter than its keys")
    queries = _by_head(op, 0, op.get("q_num_heads"))
    inputs = [queries]
    for position in (1, 2):
        x = _by_head(op, position, op.get("kv_num_heads"))
        heads, own_heads = sizes_of(queries)[1], sizes_of(x)[1]
        if own_heads not in (1, heads) and heads % own_heads == 0 and heads <= 1024:
            shared = [head * own_heads // heads for head in range(heads)]
            x = op.builder.layer("gather", [x], axis=1, index=shared)
        inputs.append(x)
    if op.has(3):
        inputs.append(op.value(3))
    keys = {"scale": op.get("scale"), "causal": bool(op.get("is_causal"))}
    y = op.layer("dot_product_attention", inputs, **keys)
    if op.rank == 4:
        return y
    return op.builder.reshaped(op.builder.layer("transpose", [y], order=(0, 2, 1, 3)), (0, 0, -1))


def _by_head(op: Operation, position: int, heads: int | None) -> Value:
    if len(op.dims(position)) == 4:
        return op.value(position)
    if len(op.dims(position)) != 3 or not heads:
        raise Invalid("its inputs need four axes, or three and a number of heads")
    x = op.builder.reshaped(op.value(position), (0, 0, heads, -1))
    return op.builder.layer("transpose", [x], order=(0, 2, 1, 3))


# Norms


def _epsilon(op: Operation) -> float:
    if not op.get("epsilon") > 0:
        raise NoRule("its epsilon is not above 0")
    return float(op.get("epsilon"))


def _norm(op: Operation, type: str, x: Value, weights: dict[str, Weight], **keys: Any) -> Value:
    """A norm whose second and third inputs are its scale and its bias."""
    if not _is_fixed(op, 1, 1):
        weights = {"scale": op.weight(1)} | weights
    if op.has(2) and not _is_fixed(op, 2, 0):
        weights = {"bias": op.weight(2)} | weights
    keys |= {"scale": "scale" in weights, "center": "bias" in weights}
    return op.layer(type, [x], epsilon=_epsilon(op), weights=weights, **keys)


def _channels(op: Operation) -> int:
    """The length that all of a norm's arrays have."""
    shapes = {op.dims(position) for position in range(1, len(op.inputs))}
    if len(shapes) > 1 or len(op.dims(1)) != 1:
        raise Invalid("its arrays are not lists of one length")
    return op.dims(1)[0]


# `momentum` only acts in training mode, which makes the layer opaque.
@reads("BatchNormalization", attributes="epsilon momentum")
def _batch_norm(op: Operation) -> Value:
    if op.rank == 1:
        raise NoRule("its input has no channel axis")
    statistics = {"mean": op.weight(3), "variance": op.weight(4)}
    return _norm(op, "batch_norm", op.map(least_rank=2), statistics, in_channels=_channels(op))


@reads("InstanceNormalization", attributes="epsilon")
def _instance_norm(op: Operation) -> Value:
    return _norm(op, "instance_norm", op.map(), {}, in_channels=_channels(op))


# `stash_type` is only the precision in which a runtime works.
@reads("GroupNormalization", attributes="epsilon num_groups stash_type")
def _group_norm(op: Operation) -> Value:
    x, groups, builder = op.map(least_rank=2), op.get("num_groups"), op.builder
    if op.opset >= 21 or _channels(op) == groups == op.dims()[1]:
        return _norm(op, "group_norm", x, {}, groups=groups, in_channels=_channels(op))
    # Before opset 21 it learns a scale and a bias for each group, not for each channel.
    y = op.layer("group_norm", [x], groups=groups, epsilon=_epsilon(op), scale=False, center=False)
    y = builder.reshaped(y, (0, groups, -1))
    y = builder.elementwise("multiply", [y, builder.reshaped(op.value(1), (groups, 1))])
    y = builder.elementwise("add", [y, builder.reshaped(op.value(2), (groups, 1))])
    return builder.reshaped(y, [0, *builder.sizes(x)[1:]])


@reads(*_LAYER_NORMS, attributes="axis epsilon stash_type", outputs=3)
def _layer_norm(op: Operation) -> list[Value | None]:
    """Its further outputs are the mean, and one over the standard deviation."""
    builder, results = op.builder, [_normalised(op), None, None]
    keys: dict[str, Any] = {"axis": tuple(range(op.axis(), op.rank)), "keep_dims": True}
    if op.gives(1):
        results[1] = builder.layer("reduce_mean", [op.value()], **keys)
    if op.gives(2):
        variance = builder.layer("variance", [op.value()], **keys)
        results[2] = builder.layer(
            "rsqrt", [builder.layer("rescale", [variance], offset=_epsilon(op))]
        )
    return results


def _normalised(op: Operation) -> Value:
    type = _LAYER_NORMS[op.operator]
    x, normalised = op.value(), op.dims()[op.axis() :]
    axes = tuple(range(-len(normalised), 0))
    on_channels = len(axes) == 1 and x.shape is not None and not x.shape.channels_first
    axis = None if on_channels else axes
    arrays = [op.dims(position) for position in (1, 2) if op.has(position)]
    if all(len(sizes) == len(axes) and sizes == arrays[0] and 1 not in sizes for sizes in arrays):
        return _norm(op, type, x, {}, axis=axis, sizes=arrays[0])
    y = op.layer(type, [x], axis=axis, epsilon=_epsilon(op), scale=False, center=False)
    y = _keeping_shape(op, "multiply", y, op.value(1))
    if op.has(2):
        y = _keeping_shape(op, "add", y, op.value(2))
    return y


@reads("LRN", attributes="alpha beta bias size")
def _local_response_norm(op: Operation) -> Value:
    if op.get("size") % 2 == 0:
        raise Invalid("its size is even, which onnxruntime does not run")
    keys = {key: op.get(key) for key in ("size", "alpha", "beta")}
    return op.layer("lrn", [op.map()], k=op.get("bias"), **keys)


@reads("LpNormalization", attributes="axis p")
def _normalize(op: Operation) -> Value:
    if op.get("p") not in (1, 2):
        raise Invalid("its p is neither 1 nor 2")
    return op.layer("normalize", [op.value()], axis=op.get("axis"), power=op.get("p"))


@reads("PRelu")
def _prelu(op: Operation) -> Value:
    builder, slopes = op.builder, op.dims(1)
    if len(slopes) > op.rank:
        raise NoRule("its slope has more axes than its input")
    slopes = (1,) * (op.rank - len(slopes)) + slopes
    varying = [axis for axis, size in enumerate(slopes) if size != 1]
    if not varying:
        return op.layer("prelu", [op.value()], weights={"slope": op.weight(1)})
    is_per_channel = varying in ([1], [op.rank - 1]) and 2 <= op.rank <= 5
    if is_per_channel and math.prod(slopes) == op.dims()[varying[0]]:
        x = builder.as_map(op.value(), channels_first=varying == [1])
        return op.layer("prelu", [x], slopes="channel", weights={"slope": op.weight(1)})
    x = op.value()
    if slopes == (1, *op.dims()[1:]) and x.shape and x.shape.batched:
        return op.layer("prelu", [x], slopes="value", weights={"slope": op.weight(1)})
    negative = builder.elementwise("multiply", [builder.layer("clip", [x], max=0), op.value(1)])
    return builder.elementwise("add", [builder.layer("relu", [x]), negative], op.name)
