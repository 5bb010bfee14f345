"""ONNX's activations, its arithmetic value by value, and its reductions."""

import math
from functools import reduce

from convplan.geometry import MAX_SIZE
from convplan.graph.formulas import Size
from convplan.graph.nodes import Value
from convplan.readers.errors import NoRule
from convplan.readers.onnx.constants import Invalid, as_number, is_float, present
from convplan.readers.onnx.operation import (
    Number,
    Operation,
    Tensor,
    position_of,
    reads,
)
from convplan.text import quoted

_UNARY = {
    "Relu": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh", "HardSwish": "hardswish", "Mish": "mish",
    "Softplus": "softplus", "Softsign": "softsign", "Abs": "abs", "Erf": "erf", "Exp": "exp",
    "Log": "log", "Sqrt": "sqrt", "Reciprocal": "reciprocal", "Neg": "negative", "Sign": "sign",
    "Sin": "sin", "Cos": "cos", "Tan": "tan", "Asin": "asin", "Acos": "acos", "Atan": "atan",
    "Sinh": "sinh", "Cosh": "cosh", "Floor": "floor", "Ceil": "ceil", "Round": "round",
    "Not": "logical_not", "IsNaN": "isnan", "IsInf": "isinf",
}  # fmt: skip
_BINARY = {
    "Div": "divide", "Pow": "power", "Mod": "remainder", "Equal": "equal", "Less": "less",
    "LessOrEqual": "less_equal", "Greater": "greater", "GreaterOrEqual": "greater_equal",
    "And": "logical_and", "Or": "logical_or", "Xor": "logical_xor",
}  # fmt: skip
_JOINING = {"Sum": "add", "Mean": "average", "Max": "maximum"}
_SOFTMAXES = {"Softmax": "softmax", "LogSoftmax": "log_softmax"}
_REDUCING = {
    "ReduceSum": "reduce_sum", "ReduceMean": "reduce_mean", "ReduceMax": "reduce_max",
    "ReduceMin": "reduce_min", "ReduceProd": "reduce_product", "ReduceLogSumExp": "logsumexp",
}  # fmt: skip
_SUMS_OF_FUNCTIONS = {
    "ReduceL1": ("abs", None),
    "ReduceL2": ("square", "sqrt"),
    "ReduceSumSquare": ("square", None),
    "ReduceLogSum": (None, "log"),
}
"""The function that each applies before it sums, and the one after."""
_SELU_ALPHA, _SELU_GAMMA = 1.6732632, 1.050701


@reads(*_UNARY)
def _unary(op: Operation) -> Value:
    return op.layer(_UNARY[op.operator], [op.value()])


@reads("LeakyRelu", attributes="alpha")
def _leaky_relu(op: Operation) -> Value:
    return op.layer("leaky_relu", [op.value()], slope=op.get("alpha"))


@reads("Elu", attributes="alpha")
def _elu(op: Operation) -> Value:
    return op.layer("elu", [op.value()], alpha=op.get("alpha"))


@reads("Selu", attributes="alpha gamma")
def _selu(op: Operation) -> Value:
    alpha, gamma = op.get("alpha"), op.get("gamma")
    if abs(alpha - _SELU_ALPHA) < 1e-5 and abs(gamma - _SELU_GAMMA) < 1e-5:
        return op.layer("selu", [op.value()])
    return op.builder.layer("rescale", [op.layer("elu", [op.value()], alpha=alpha)], scale=gamma)


@reads("Celu", attributes="alpha")
def _celu(op: Operation) -> Value:
    alpha = op.get("alpha")
    if alpha <= 0:
        raise NoRule("its alpha is not above 0")
    return op.builder.celu(op.value(), alpha, op.name, class_name=op.place.class_name)


@reads("Gelu", attributes="approximate")
def _gelu(op: Operation) -> Value:
    if op.get("approximate") not in ("none", "tanh"):
        raise Invalid(f"its approximate is {quoted(op.get('approximate'))}")
    return op.layer("gelu", [op.value()], approximate=op.get("approximate") == "tanh")


@reads("Swish")
def _swish(op: Operation) -> Value:
    return op.layer("silu", [op.value()])


@reads("HardSigmoid", attributes="alpha beta")
def _hard_sigmoid(op: Operation) -> Value:
    slope, offset = op.get("alpha"), op.get("beta")
    if offset != 0.5:
        x = op.builder.layer("rescale", [op.value()], scale=slope, offset=offset)
        return op.layer("clip", [x], min=0, max=1)
    if math.isclose(slope, 1 / 6, rel_tol=1e-5):
        slope = None  # the layer's default
    return op.layer("hardsigmoid", [op.value()], slope=slope)


@reads("ThresholdedRelu", attributes="alpha")
def _thresholded_relu(op: Operation) -> Value:
    x = op.value()
    is_kept = op.builder.layer("greater", [x], value=op.get("alpha"))
    return op.layer("where", [is_kept, x, op.builder.filled((), 0, x.dtype)])


@reads("Clip", attributes="min max")
def _clip(op: Operation) -> Value:
    bounds = [position for position in (1, 2) if op.has(position)]
    if any(math.prod(op.dims(position)) != 1 for position in bounds):
        raise Invalid("its bounds are not single numbers")
    if all(op.scalar(position) is not None for position in bounds):
        low, high = op.number(1, "min"), op.number(2, "max")
        # Exporters write the end of the type's range for no bound.
        if low is not None and present(low) < -1e38:
            low = None
        if high is not None and present(high) > 1e38:
            high = None
        given = [bound for bound in (low, high) if bound is not None]
        if not given:
            return op.layer("identity", [op.value()])
        if all(map(_is_plain, given)) and given[0] <= given[-1]:
            return op.layer("clip", [op.value()], min=low, max=high)
    if not bounds:
        raise NoRule("its bounds are crossed, or beyond 2^40")
    y = op.value()
    for position in bounds:
        type = "maximum" if position == 1 else "minimum"
        y = op.builder.elementwise(type, [y, op.value(position)], op.name)
    return y


def _is_plain(number: Number) -> bool:
    """True for a number that a layer's keys take."""
    return number is not None and not isinstance(number, Size) and abs(number) <= MAX_SIZE


@reads(*_SOFTMAXES, attributes="axis")
def _softmax(op: Operation) -> Value:
    type = _SOFTMAXES[op.operator]
    x, axis, builder = op.value(), op.axis(), op.builder
    if op.opset >= 13 or all(size == 1 for size in builder.sizes(x)[axis + 1 :]):
        return op.layer(type, [x], axis=op.get("axis"))
    # Earlier opsets normalise over all the axes from this one on.
    y = op.layer(type, [builder.reshaped(x, [0] * axis + [-1])], axis=-1)
    return builder.reshaped(y, [0] * axis + builder.sizes(x)[axis:])


# `seed` only acts in training mode.
@reads("Dropout", attributes="ratio seed", outputs=2)
def _dropout(op: Operation) -> list[Value]:
    if op.number(2):
        raise NoRule("it is in training mode")
    if op.gives(1) and op.opset < 12:
        raise NoRule("before opset 12, ONNX does not say what its mask is")
    y = op.layer("dropout", [op.value()], rate=op.number(1, "ratio"))
    if op.gives(1):
        return [y, op.builder.filled(op.builder.sizes(y), 1, "bool")]
    return [y]


def _single_number(op: Operation, position: int) -> Number:
    """One of two operands, if it is a fixed number that leaves the other's shape as it is."""
    if len(op.dims(position)) > len(op.dims(1 - position)):
        return None
    return as_number(op.scalar(position))


def _joined(op: Operation, type: str) -> Value:
    return op.builder.elementwise(type, op.values(), op.name, class_name=op.place.class_name)


@reads("Add", "Sub", "Mul")
def _arithmetic(op: Operation) -> Value:
    for position in (1, 0):
        number = _single_number(op, position)
        if not _is_plain(present(number)) or not is_float(op.output_types[0]):
            continue
        x = op.value(1 - position)
        if op.operator == "Mul":
            return op.layer("rescale", [x], scale=number)
        if op.operator == "Add":
            return op.layer("rescale", [x], offset=number)
        if position == 1:
            return op.layer("rescale", [x], offset=-number)
        return op.layer("rescale", [x], scale=-1, offset=number)
    return _joined(op, {"Add": "add", "Sub": "subtract", "Mul": "multiply"}[op.operator])


@reads(*_BINARY)
def _binary(op: Operation) -> Value:
    if op.operator == "Div" and not is_float(op.input_types[0]):
        return _whole_quotient(op)
    number = _single_number(op, 1)
    # A number in a key is a float, which does not hold every whole number.
    if number is not None and is_float(op.input_types[0]):
        return op.layer(_BINARY[op.operator], [op.value()], value=number)
    return _joined(op, _BINARY[op.operator])


def _whole_quotient(op: Operation) -> Value:
    """ONNX rounds it towards zero, and `floor_divide` downwards."""
    builder, operands = op.builder, op.values()
    magnitudes = [builder.layer("abs", [x]) for x in operands]
    quotient = builder.elementwise("floor_divide", magnitudes, op.name)
    signs = [builder.layer("sign", [x]) for x in operands]
    return builder.elementwise("multiply", [quotient, *signs])


@reads(*_JOINING)
def _join(op: Operation) -> Tensor:
    if len(op.inputs) == 1:
        return op.tensor(0)
    return _joined(op, _JOINING[op.operator])


@reads("Min")
def _minimum(op: Operation) -> Value:
    return reduce(lambda a, b: op.builder.elementwise("minimum", [a, b], op.name), op.values())


@reads("Where")
def _where(op: Operation) -> Value:
    return _joined(op, "where")


@reads(*_REDUCING, *_SUMS_OF_FUNCTIONS, attributes="axes keepdims noop_with_empty_axes")
def _reduce(op: Operation) -> Value:
    axes = op.numbers(1, "axes") or []
    if not axes and not op.get("noop_with_empty_axes"):
        axes = list(range(op.rank))
    positions = sorted({position_of(axis, op.rank) for axis in axes})
    before, after = _SUMS_OF_FUNCTIONS.get(op.operator, (None, None))
    y = op.value()
    if before:
        y = op.builder.layer(before, [y])
    if positions:
        type = _REDUCING.get(op.operator, "reduce_sum")
        y = op.layer(type, [y], axis=positions, keep_dims=bool(op.get("keepdims")))
    if after:
        y = op.builder.layer(after, [y])
    return y


@reads("ArgMax", "ArgMin", attributes="axis keepdims select_last_index")
def _arg_extreme(op: Operation) -> Value:
    keys = {"axis": op.get("axis"), "keep_dims": bool(op.get("keepdims"))}
    builder, x = op.builder, op.value()
    if not op.get("select_last_index"):
        return op.layer(op.operator.lower(), [x], **keys)
    from_end = op.layer(op.operator.lower(), [builder.layer("flip", [x], axis=op.axis())], **keys)
    last = builder.filled((), builder.size(x, op.axis()) - 1, "int64")
    return builder.elementwise("subtract", [last, from_end])


@reads("CumSum", attributes="exclusive reverse")
def _cumsum(op: Operation) -> Value:
    axis = position_of(op.number(1), op.rank)
    builder, x = op.builder, op.value()
    y = x
    if op.get("reverse"):
        y = builder.layer("flip", [y], axis=axis)
    y = op.layer("cumsum", [y], axis=axis)
    if op.get("reverse"):
        y = builder.layer("flip", [y], axis=axis)
    if op.get("exclusive"):
        y = builder.elementwise("subtract", [y, x])
    return y


# Without `sorted` any order is right, and so the sorted one is.
@reads("TopK", attributes="axis k largest sorted", outputs=2)
def _top_k(op: Operation) -> tuple[Value, ...]:
    k = op.number(1, "k")
    if present(k) == 0:
        raise NoRule("it takes no values")
    keys = {"k": k, "axis": op.get("axis"), "largest": bool(op.get("largest", 1))}
    return op.builder.add("top_k", [op.value()], op.name, **keys).outputs
