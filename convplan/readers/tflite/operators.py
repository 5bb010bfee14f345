"""TensorFlow Lite's operators as layers. Its maps have their channels last."""

import math
import struct
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from convplan.dtypes import has_fractions
from convplan.geometry import Dims, one_or_all
from convplan.graph.builder import Weight
from convplan.graph.formulas import Size
from convplan.graph.nodes import Value
from convplan.graph.stored import Arrangement, Stored
from convplan.layers.tensors import MAX_VALUES
from convplan.readers.errors import Damaged, NoRule
from convplan.readers.tflite.decode import FileOperator, FileTensor, Unreadable
from convplan.readers.translator import Translator
from convplan.targets.tflite_micro.program import Tensor

_PADDINGS = ("same", "valid")
ACTIVATIONS = ("RELU", "RELU6", "RELU_N1_TO_1", "TANH")
"""An operator that has any other fused into it is opaque."""
_POOLS = {"MAX_POOL_2D": "max_pool", "AVERAGE_POOL_2D": "avg_pool"}
_FILTERS_LAST = Arrangement(order=(1, 2, 3, 0))


def _size_unknown(what: str) -> Unreadable:
    help = "convert the model with every size fixed, and with a batch size of 1"
    return Unreadable(f"{what} is known only when it runs; {help}")


class FileTranslator(Translator):
    def __init__(self, name: str, dtype: str) -> None:
        super().__init__(name, dtype)
        self.values: dict[Tensor, Value] = {}
        self._counts: Counter[str] = Counter()
        self.stored_as: dict[Tensor, Tensor] = {}
        """Weights that the file unpacks before it uses them, and how they are stored."""
        self.shapes: set[Tensor] = set()
        """The tensors that are computed from the shapes of others, and not from their values."""

    def operand(self, x: Tensor) -> Stored | Value:
        x = self.stored_as.get(x, x)
        if x in self.values:
            return self.values[x]
        if x in self.shapes:
            return self.sizes_as_values(x)
        if not x.is_constant and not getattr(x, "is_variable", False):
            raise Damaged("it reads a tensor that nothing computes")
        is_learned = x.is_constant and (has_fractions(x.dtype) or x.scales > 0)
        return Stored(key=x, name="", dims=x.dims, dtype=x.dtype, learned=is_learned)

    def sizes_as_values(self, x: Tensor) -> Value:
        assert isinstance(x, FileTensor)
        if x.integers is None:
            raise _size_unknown("a size that it computes with")
        self.fix_size()
        return self.layer("constant", [], shape=x.dims, values=list(x.integers), dtype=x.dtype)

    def setting(self, x: FileTensor) -> tuple[int, ...]:
        """Whole numbers that tell an operator what to do. Raises NoRule if they are not known."""
        if x.integers is None:
            raise NoRule
        if x in self.shapes:
            self.fix_size()
        return x.integers

    def value(self, x: Tensor) -> Value:
        found = self.operand(x)
        if isinstance(found, Stored):
            return self.tensor(found)
        return found

    def image(self, x: Tensor) -> Value:
        return self.as_map(self.value(x), channels_first=False)

    def unlettered(self, x: Tensor) -> Value:
        return self.without_letters(self.value(x))

    def numbered(self, stem: str) -> str:
        """A name that stays when the layer is recognised as another kind."""
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem]}"

    def fix_size(self) -> None:
        self.graph.conditions.fixed = True

    def opaque(self, operator: FileOperator) -> Sequence[Value]:
        self.fix_size()
        name = operator.custom_name or operator.code
        inputs = [x for x in operator.inputs if x not in self.shapes]
        has_free_axes = any(getattr(y, "free_axes", ()) for y in operator.outputs)
        if has_free_axes and any(x.is_misstated for x in inputs):
            raise _size_unknown(f"the shape of what its {name} gives")
        known_macs = 0 if name in _WITHOUT_PRODUCTS else None
        node = self.add(
            "opaque",
            [self.value(x) for x in inputs if x.size],
            operator=name,
            shapes=[y.dims for y in operator.outputs] or [()],
            dtypes=[y.dtype for y in operator.outputs] or None,
            more_params=name in ("WHILE", "IF", "CALL_ONCE") or None,
            known_macs=known_macs,
        )
        operator.node = node
        return node.outputs

    def activated(self, op: FileOperator, y: Value) -> Value:
        op.node = y.producer  # the activation will become a key of that layer
        if op.activation is None:
            return y
        if op.activation == "RELU_N1_TO_1":
            return self.layer("clip", [y], min=-1.0, max=1.0)
        return self.layer(op.activation.lower(), [y])

    def weights(
        self, kernel: Tensor, bias: Tensor | None, arrangement: Arrangement
    ) -> dict[str, Weight]:
        weights = {"kernel": Weight(self.operand(kernel), arrangement)}
        if bias:
            weights["bias"] = Weight(self.operand(bias))
        return weights


# Not SPACE_TO_BATCH_ND: with a free batch size, the file gives all that follows it a batch of 1.
_WITHOUT_PRODUCTS = (
    "BATCH_TO_SPACE_ND", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR",
)  # fmt: skip
Translation = Callable[..., Value | Sequence[Value]]
TRANSLATIONS: dict[str, Translation] = {}
"""Each takes the translator, the operator, and then the operator's inputs."""


def reads(*codes: str) -> Callable[[Translation], Translation]:
    def enter(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(codes, translation))
        return translation

    return enter


# Windows and weights


def _window(options: Any, height: int, width: int) -> dict[str, Any]:
    return {
        "stride": one_or_all([options.StrideH(), options.StrideW()]),
        "kernel": one_or_all([height, width]),
        "padding": _PADDINGS[options.Padding()],
    }


@reads("CONV_2D", "DEPTHWISE_CONV_2D")
def _convolution(
    t: FileTranslator, op: FileOperator, x: Tensor, kernel: Tensor, bias: Tensor | None = None
) -> Value:
    options, channels = op.options, x.dims[3]
    filters, height, width, depth = kernel.dims
    if 0 in (channels, depth):
        raise Damaged("one of its convolutions has no channels")
    dilation = one_or_all([options.DilationHFactor(), options.DilationWFactor()])
    keys = _window(options, height, width)
    keys["bias"] = bias is not None
    if dilation != 1:
        keys["dilation"] = dilation
    if op.code == "CONV_2D":
        kind, arrangement = "conv", _FILTERS_LAST
        keys["filters"] = filters
        if depth != channels:
            keys["groups"] = channels // depth
    else:
        kind, arrangement = "depthwise_conv", Arrangement(order=(1, 2, 0, 3))
        if depth != channels:
            keys["multiplier"] = depth // channels
    weights = t.weights(kernel, bias, arrangement)
    return t.activated(op, t.layer(kind, [t.image(x)], weights=weights, **keys))


@reads("TRANSPOSE_CONV")
def _transposed(
    t: FileTranslator,
    op: FileOperator,
    shape: FileTensor,
    kernel: Tensor,
    x: Tensor,
    bias: Tensor | None = None,
) -> Value:
    strides = op.options.StrideH(), op.options.StrideW()
    wanted = shape.integers or op.outputs[0].dims
    cuts, extras = [], []
    for axis, stride in enumerate(strides, 1):
        surplus = (x.dims[axis] - 1) * stride + kernel.dims[axis] - wanted[axis]
        before = 0
        if _PADDINGS[op.options.Padding()] == "same":
            before = max(surplus, 0) // 2
        cuts.append((before, max(surplus - before, 0)))
        extras.append(max(-surplus, 0))
    y = t.layer(
        "conv_transpose",
        [t.image(x)],
        weights=t.weights(kernel, bias, _FILTERS_LAST),
        filters=kernel.dims[0],
        kernel=one_or_all(kernel.dims[1:3]),
        padding=cuts,
        output_padding=extras if any(extras) else None,
        bias=bias is not None,
        stride=one_or_all(strides),
    )
    return t.activated(op, y)


@reads("FULLY_CONNECTED")
def _dense(
    t: FileTranslator, op: FileOperator, x: Tensor, kernel: Tensor, bias: Tensor | None = None
) -> Value:
    if "WeightsFormat" in op.switches:
        raise NoRule  # its weights are shuffled
    rows, features = t.value(x), kernel.dims[1]
    if features == 0:
        raise Damaged("one of its dense layers has no features")
    keeps_axes = len(op.outputs[0].dims) == len(x.dims) and x.dims[-1] == features
    if not keeps_axes:
        wanted = (*op.outputs[0].dims[:-1], features)
        if len(wanted) == 2:  # the file may leave the number of rows free
            wanted = (x.size // features, features)
        rows = _reshaped(t, x, wanted)
    offsets = t.operand(bias) if bias else None
    return t.activated(op, t.dense(rows, t.operand(kernel), offsets, units_first=True))


@reads(*_POOLS)
def _pool(t: FileTranslator, op: FileOperator, x: Tensor) -> Value:
    keys = _window(op.options, op.options.FilterHeight(), op.options.FilterWidth())
    return t.activated(op, t.layer(_POOLS[op.code], [t.image(x)], **keys))


@reads("BATCH_MATMUL")
def _product(t: FileTranslator, op: FileOperator, a: Tensor, b: Tensor) -> Value:
    sides = []
    for x, is_turned in ((a, op.options.AdjX()), (b, op.options.AdjY())):
        side, rank = t.unlettered(x), len(x.dims)
        if is_turned:
            side = t.layer("transpose", [side], order=(*range(rank - 2), rank - 1, rank - 2))
        sides.append(side)
    return t.layer("matmul", sides)


@reads("PRELU")
def _prelu(t: FileTranslator, op: FileOperator, x: Tensor, slopes: Tensor) -> Value:
    which = {x.size // x.dims[0]: "value", x.dims[-1]: "channel", 1: "one"}.get(slopes.size)
    if which is None or not 2 <= len(x.dims) <= 5:
        raise NoRule
    if which == "channel" and slopes.dims[-1] != slopes.size:
        raise NoRule  # they lie along another axis of the same size
    return t.layer(
        "prelu", [t.image(x)], weights={"slope": Weight(t.operand(slopes))}, slopes=which
    )


# Functions

_FUNCTIONS = {
    "ABS": "abs", "CEIL": "ceil", "COS": "cos", "ELU": "elu", "EXP": "exp", "FLOOR": "floor",
    "HARD_SWISH": "hardswish", "LOG": "log", "LOGISTIC": "sigmoid", "NEG": "negative",
    "RELU": "relu", "RELU6": "relu6", "ROUND": "round", "RSQRT": "rsqrt", "SIN": "sin",
    "SQRT": "sqrt", "SQUARE": "square", "TANH": "tanh",
}  # fmt: skip
_LEAST_NORM = 1e-6
_LOWER_BOUNDS = {"RELU_N1_TO_1": -1.0, "RELU_0_TO_1": 0.0}
_ARITHMETIC = {"ADD": "add", "SUB": "subtract", "MUL": "multiply", "DIV": "divide"}
_PAIRWISE = {
    "MAXIMUM": "maximum", "MINIMUM": "minimum", "POW": "power", "EQUAL": "equal",
    "NOT_EQUAL": "not_equal", "LESS": "less", "LESS_EQUAL": "less_equal", "GREATER": "greater",
    "GREATER_EQUAL": "greater_equal",
}  # fmt: skip
_REDUCTIONS = {
    "MEAN": "reduce_mean", "SUM": "reduce_sum", "REDUCE_MAX": "reduce_max",
    "REDUCE_MIN": "reduce_min",
}  # fmt: skip


@reads(*_FUNCTIONS)
def _function(t: FileTranslator, op: FileOperator, x: Tensor) -> Value:
    return t.layer(_FUNCTIONS[op.code], [t.value(x)])


@reads("LEAKY_RELU")
def _leaky_relu(t: FileTranslator, op: FileOperator, x: Tensor) -> Value:
    return t.layer("leaky_relu", [t.value(x)], slope=float(f"{op.options.Alpha():.7g}"))


@reads("GELU")
def _gelu(t: FileTranslator, op: FileOperator, x: Tensor) -> Value:
    return t.layer("gelu", [t.value(x)], approximate=bool(op.options and op.options.Approximate()))


@reads(*_LOWER_BOUNDS)
def _clip(t: FileTranslator, op: FileOperator, x: Tensor) -> Value:
    return t.layer("clip", [t.value(x)], min=_LOWER_BOUNDS[op.code], max=1.0)


@reads("SOFTMAX", "LOG_SOFTMAX")
def _softmax(t: FileTranslator, op: FileOperator, x: Tensor) -> Value:
    scores = t.value(x)
    if op.code == "SOFTMAX" and op.options and op.options.Beta() != 1:
        scores = t.layer("rescale", [scores], scale=op.options.Beta())
    return t.layer(op.code.lower(), [scores], axis=len(x.dims) - 1)


@reads("L2_NORMALIZATION")
def _normalize(t: FileTranslator, op: FileOperator, x: Tensor) -> Value:
    y = t.layer("normalize", [t.value(x)], axis=len(x.dims) - 1, epsilon=_LEAST_NORM)
    return t.activated(op, y)


@reads("QUANTIZE", "DEQUANTIZE", "CAST")
def _cast(t: FileTranslator, op: FileOperator, x: Tensor) -> Value:
    return t.layer("cast", [t.value(x)], to=op.outputs[0].dtype)


def _number_or_value(t: FileTranslator, x: FileTensor) -> Value:
    if x.number is None:
        return t.value(x)
    dtype = None if x.dtype == t.graph.dtype else x.dtype
    return t.layer("constant", [], shape=x.dims, values=float(x.number), dtype=dtype)


@reads(*_ARITHMETIC, *_PAIRWISE)
def _pairwise(t: FileTranslator, op: FileOperator, a: FileTensor, b: FileTensor) -> Value:
    operands = [_number_or_value(t, a), _number_or_value(t, b)]
    if op.code in _PAIRWISE:
        return t.elementwise(_PAIRWISE[op.code], operands)
    return t.activated(op, t.elementwise(_ARITHMETIC[op.code], operands))


@reads("ADD_N")
def _sum(t: FileTranslator, op: FileOperator, *inputs: Tensor) -> Value:
    return t.elementwise("add", [t.value(x) for x in inputs])


@reads("SQUARED_DIFFERENCE")
def _squared_difference(t: FileTranslator, op: FileOperator, a: Tensor, b: Tensor) -> Value:
    return t.layer("square", [t.elementwise("subtract", [t.value(a), t.value(b)])])


@reads(*_REDUCTIONS)
def _reduction(t: FileTranslator, op: FileOperator, x: Tensor, axes: FileTensor) -> Value:
    keep_dims = len(op.outputs[0].dims) == len(x.dims)
    name = t.numbered(op.code.removeprefix("REDUCE_").lower())
    return t.layer(
        _REDUCTIONS[op.code], [t.value(x)], name, axis=t.setting(axes), keep_dims=keep_dims
    )


@reads("ARG_MAX", "ARG_MIN")
def _position(t: FileTranslator, op: FileOperator, x: Tensor, axis: FileTensor) -> Value:
    return t.layer(op.code.replace("_", "").lower(), [t.value(x)], axis=t.setting(axis)[0])


# Moves


def _reshaped(t: FileTranslator, x: Tensor, dims: Dims) -> Value:
    """A flatten, and adding or dropping axes of size 1, hold at any size. No other reshape does."""
    value = t.value(x)
    long_axes = [axis for axis, size in enumerate(x.dims) if axis and size > 1]
    shape: list[int | Size] = list(dims)
    if not dims or x.dims[:1] != dims[:1]:
        t.fix_size()
    elif len(dims) == 2:
        shape = [0, -1]
    elif [x.dims[axis] for axis in long_axes] == [size for size in dims[1:] if size > 1]:
        shape = [0]
        for size in dims[1:]:
            if size > 1:
                shape.append(t.size(value, long_axes.pop(0)))
            else:
                shape.append(1)
    else:
        t.fix_size()
    return t.layer("view", [value], t.numbered("reshape"), shape=shape)


@reads("RESHAPE")
def _reshape(
    t: FileTranslator, op: FileOperator, x: Tensor, shape: FileTensor | None = None
) -> Value:
    stated = op.outputs[0]
    assert isinstance(stated, FileTensor)
    if stated.size == x.size:
        return _reshaped(t, x, stated.dims)
    wanted = list(stated.dims)
    for axis in stated.free_axes:
        wanted[axis] = -1
    if shape and shape.integers:
        wanted = list(shape.integers)
    if wanted.count(-1) > 1:
        raise _size_unknown("the shape of what its RESHAPE gives")
    if -1 in wanted and 0 not in wanted:
        wanted[wanted.index(-1)] = x.size // -math.prod(wanted)
    return _reshaped(t, x, tuple(wanted))


@reads("EXPAND_DIMS")
def _expand(t: FileTranslator, op: FileOperator, x: Tensor, axis: FileTensor) -> Value:
    if axis.integers is None:
        return _reshaped(t, x, op.outputs[0].dims)
    position = axis.integers[0] % (len(x.dims) + 1)
    return _reshaped(t, x, (*x.dims[:position], 1, *x.dims[position:]))


@reads("SQUEEZE")
def _squeeze(t: FileTranslator, op: FileOperator, x: Tensor) -> Value:
    dropped = [axis for axis, size in enumerate(x.dims) if size == 1]
    if x.dims and op.options and op.options.SqueezeDimsLength():
        dropped = [axis % len(x.dims) for axis in op.options.SqueezeDimsAsNumpy().tolist()]
    return _reshaped(t, x, tuple(size for axis, size in enumerate(x.dims) if axis not in dropped))


@reads("TRANSPOSE")
def _transpose(t: FileTranslator, op: FileOperator, x: Tensor, order: FileTensor) -> Value:
    return t.layer("transpose", [t.unlettered(x)], order=t.setting(order))


@reads("CONCATENATION")
def _concat(t: FileTranslator, op: FileOperator, *inputs: Tensor) -> Value:
    return t.activated(op, t.concat([t.value(x) for x in inputs], op.options.Axis()))


@reads("PACK")
def _stack(t: FileTranslator, op: FileOperator, *inputs: Tensor) -> Value:
    parts = [t.unlettered(x) for x in inputs]
    return t.layer("stack", parts, axis=op.options.Axis())


@reads("UNPACK")
def _unstack(t: FileTranslator, op: FileOperator, x: Tensor) -> Sequence[Value]:
    keys: dict[str, Any] = {"parts": len(op.outputs), "axis": op.options.Axis(), "keep_dims": False}
    return t.add("split", [t.unlettered(x)], **keys).outputs


@reads("SPLIT")
def _split(t: FileTranslator, op: FileOperator, axis: FileTensor, x: Tensor) -> Sequence[Value]:
    return t.add("split", [t.value(x)], parts=len(op.outputs), axis=t.setting(axis)[0]).outputs


@reads("SPLIT_V")
def _split_in_sizes(
    t: FileTranslator, op: FileOperator, x: Tensor, sizes: FileTensor, axis: FileTensor
) -> Sequence[Value]:
    return t.add("split", [t.value(x)], sizes=t.setting(sizes), axis=t.setting(axis)[0]).outputs


@reads("GATHER")
def _gather(t: FileTranslator, op: FileOperator, x: Tensor, positions: Tensor) -> Value:
    if op.options.BatchDims():
        raise NoRule
    return t.layer("gather", [t.unlettered(x), t.unlettered(positions)], axis=op.options.Axis())


@reads("PAD", "PADV2", "MIRROR_PAD")
def _pad(
    t: FileTranslator,
    op: FileOperator,
    x: Tensor,
    amounts: FileTensor,
    fill: FileTensor | None = None,
) -> Value:
    numbers = t.setting(amounts)
    pairs = list(zip(numbers[::2], numbers[1::2], strict=True))
    keys: dict[str, Any] = {}
    if (fill and fill.number is None) or (op.code == "MIRROR_PAD" and op.options.Mode()):
        raise NoRule
    if fill:
        keys["value"] = fill.number
    if op.code == "MIRROR_PAD":
        keys["mode"] = "reflect"
    if 3 <= len(pairs) <= 5 and pairs[0] == pairs[-1] == (0, 0):
        return t.layer("pad", [t.image(x)], padding=pairs[1:-1], **keys)
    margins = {axis: pair for axis, pair in enumerate(pairs) if any(pair)}
    return t.padded(t.unlettered(x), margins, **keys)


def _resized_sizes(op: FileOperator, size: FileTensor) -> Dims:
    y = op.outputs[0]
    assert isinstance(y, FileTensor)
    if size.integers is None and {1, 2} & set(y.free_axes):
        raise _size_unknown(f"the shape of what its {op.code} gives")
    sizes = size.integers or y.dims[1:3]
    if len(sizes) != 2 or min(sizes) < 1:
        raise Damaged("one of its resizes does not have two sizes above 0")
    return sizes


@reads("RESIZE_BILINEAR")
def _resize_linearly(t: FileTranslator, op: FileOperator, x: Tensor, size: FileTensor) -> Value:
    sizes = _resized_sizes(op, size)
    corners, centres = "AlignCorners" in op.switches, "HalfPixelCenters" in op.switches
    # An upsample aligns either the corners or the centres. To a copy, it is all the same.
    only_copies = all(n in (1, out) for n, out in zip(x.dims[1:3], sizes, strict=True))
    if corners == centres and not only_copies:
        raise NoRule
    t.fix_size()
    return t.layer("upsample", [t.image(x)], size=sizes, mode="linear", align_corners=corners)


@reads("RESIZE_NEAREST_NEIGHBOR")
def _resize_to_nearest(t: FileTranslator, op: FileOperator, x: Tensor, size: FileTensor) -> Value:
    sizes, is_centred = _resized_sizes(op, size), "HalfPixelCenters" in op.switches
    t.fix_size()
    if "AlignCorners" not in op.switches:
        mode = "nearest_exact" if is_centred else "nearest"
        return t.layer("upsample", [t.image(x)], size=sizes, mode=mode)
    if max(sizes) > MAX_VALUES:
        raise NoRule
    y = t.image(x)
    for axis, out in enumerate(sizes, 1):
        y = t.layer("gather", [y], axis=axis, index=_cornered_rows(x.dims[axis], out, is_centred))
    return y


def _cornered_rows(n: int, out: int, is_centred: bool) -> list[int]:
    """The row of the input that each row of the output copies, where the corners are aligned."""
    ratio = _single(n)
    if out > 1:
        ratio = _single((n - 1) / (out - 1))
    offset = 0.5 if is_centred else 0
    return [min(math.floor(_single((row + offset) * ratio) + 0.5), n - 1) for row in range(out)]


def _single(number: float) -> float:
    """In single precision, which decides where the runtime puts a row that lies halfway."""
    return float(struct.unpack("f", struct.pack("f", number))[0])


@reads("TILE")
def _tile(t: FileTranslator, op: FileOperator, x: Tensor, times: FileTensor) -> Value:
    return t.layer("tile", [t.unlettered(x)], times=t.setting(times))


def _sliced(t: FileTranslator, x: Tensor, cuts: Sequence[slice]) -> Value:
    y = t.value(x)
    for axis, cut in enumerate(cuts):
        if cut.start or cut.stop is not None or cut.step != 1:
            y = t.layer("slice", [y], axis=axis, start=cut.start, stop=cut.stop, step=cut.step)
    return y


@reads("SLICE")
def _slice(
    t: FileTranslator, op: FileOperator, x: Tensor, starts: FileTensor, sizes: FileTensor
) -> Value:
    t.fix_size()
    cuts = []
    for start, size in zip(t.setting(starts), t.setting(sizes), strict=True):
        if size < 0:  # all the rest
            cuts.append(slice(start, None, 1))
        else:
            cuts.append(slice(start, start + size, 1))
    return _sliced(t, x, cuts)


@reads("STRIDED_SLICE")
def _strided_slice(t: FileTranslator, op: FileOperator, x: Tensor, *bounds: FileTensor) -> Value:
    options = op.options
    starts, stops, steps = map(t.setting, bounds)
    if op.switches or min(steps) < 1:
        raise NoRule
    cuts, kept = [], list(range(len(x.dims)))
    for axis, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        bit = 1 << axis
        if options.BeginMask() & bit:
            start = 0
        if options.ShrinkAxisMask() & bit:
            cuts.append(slice(start, start + 1 or None, 1))
            kept.remove(axis)
        elif options.EndMask() & bit:
            cuts.append(slice(start, None, step))
        else:
            cuts.append(slice(start, stop, step))
    y = _sliced(t, x, cuts)
    if len(kept) == len(x.dims) or y.shape is None:
        return y
    return t.layer("view", [y], shape=[t.size(y, axis) for axis in kept])
