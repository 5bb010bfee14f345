"""The operations of `keras.ops` that compute: value by value, along axes, and products."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from convplan.dtypes import BYTES_PER_VALUE, has_fractions
from convplan.graph.nodes import Value, rank_of
from convplan.layers.base import axis_position
from convplan.readers.einsum import written_out
from convplan.readers.errors import NoRule
from convplan.readers.keras.call import (
    Constant,
    LayerCall,
    axis_name,
    axis_names,
    flattened,
    swapped,
)
from convplan.readers.keras.table import OPERATIONS, operation

Operand = Value | Constant
Axes = int | list[int] | None


def camel_case(kind: str) -> str:
    return kind.title().replace("_", "")


# Value by value

_UNARY = {
    camel_case(kind): kind
    for kind in (
        "exp", "expm1", "log", "sqrt", "rsqrt", "square", "reciprocal", "negative", "sign", "sin",
        "cos", "tan", "sinh", "cosh", "erf", "floor", "ceil", "trunc", "logical_not", "isnan",
        "isinf", "abs",
    )
} | {
    "Log1p": "log1p", "Absolute": "abs", "Fabs": "abs", "Arcsin": "asin", "Arccos": "acos",
    "Arctan": "atan", "StopGradient": "identity", "Copy": "identity",
}  # fmt: skip
_BINARY = {
    camel_case(kind): kind
    for kind in (
        "add", "subtract", "multiply", "divide", "maximum", "minimum", "power", "floor_divide",
        "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "logical_and",
        "logical_or", "logical_xor",
    )
} | {"TrueDivide": "divide", "Mod": "remainder", "Arctan2": "atan2"}  # fmt: skip


def unary(kind: str, call: LayerCall, x: Value) -> Value:
    return call.add(kind, x)


def _binary(kind: str, call: LayerCall, x1: Operand, x2: Operand) -> Value:
    y = None
    if isinstance(x1, Value) and not isinstance(x2, Value):
        y = _with_constant(call, kind, x1, x2, is_first=True)
    elif isinstance(x2, Value) and not isinstance(x1, Value):
        y = _with_constant(call, kind, x2, x1, is_first=False)
    return y or call.combine(kind, call.tensor(x1), call.tensor(x2))


def _with_constant(
    call: LayerCall, kind: str, x: Value, constant: Constant, is_first: bool
) -> Value | None:
    """The layer that holds the constant among its own keys, if there is one."""
    sizes, values = flattened(constant)
    is_whole = bool(x.dtype) and not has_fractions(x.dtype)
    if is_whole or not all(map(math.isfinite, values)):
        return None
    if kind == "add":
        return rescale(call, x, 1, constant)
    if kind == "multiply":
        return rescale(call, x, constant, 0)
    if kind == "subtract" and is_first:
        return rescale(call, x, 1, _mapped(lambda n: -n, constant))
    if kind == "subtract":
        return rescale(call, x, -1, constant)
    if kind == "divide" and is_first and all(values):
        return rescale(call, x, _mapped(lambda n: 1 / n, constant), 0)
    if sizes:
        return None
    if kind == "maximum":
        return call.add("clip", x, min=float(values[0]))
    if kind == "minimum":
        return call.add("clip", x, max=float(values[0]))
    if is_first:
        return call.add(kind, x, value=float(values[0]))
    return None


def _mapped(change: Callable[[float], float], constant: Constant) -> Constant:
    if isinstance(constant, list):
        return [_mapped(change, item) for item in constant]
    return change(constant)


def rescale(call: LayerCall, x: Value, scale: Constant, offset: Constant) -> Value:
    """x × scale + offset, with constants that stretch as in NumPy."""
    scales, offsets = _per_channel(x, scale), _per_channel(x, offset)
    if scales is not None and offsets is not None:
        return call.add("rescale", x, scale=scales, offset=offsets)
    if offset == 0:
        return call.combine("multiply", x, call.tensor(scale))
    if scale != 1:
        x = call.combine("multiply", x, call.tensor(scale), role="scale")
    return call.combine("add", x, call.tensor(offset))


def _per_channel(x: Value, constant: Constant) -> float | list[float] | None:
    """The constant as one number or as one for each channel; None if it is neither."""
    sizes, values = flattened(constant)
    if not sizes:
        return float(values[0])
    if x.shape is None or len(sizes) > rank_of(x):
        return None
    if len(values) == 1:
        return float(values[0])
    from_end = axis_position("C", x.shape) - rank_of(x)
    is_along_channels = -from_end <= len(sizes) and sizes[from_end] == len(values)
    if is_along_channels and x.shape.channels == len(values):
        return list(map(float, values))
    return None


OPERATIONS.update({name: partial(unary, kind) for name, kind in _UNARY.items()})
OPERATIONS.update({name: partial(_binary, kind) for name, kind in _BINARY.items()})


@operation("Round")
def _round(call: LayerCall, x: Value, *, decimals: int = 0) -> Value:
    if decimals:
        raise NoRule("it sets decimals")
    return call.add("round", x)


@operation("Clip")
def _clip(call: LayerCall, x: Value, *, x_min: Operand | None, x_max: Operand | None) -> Value:
    if isinstance(x_min, Value | list) or isinstance(x_max, Value | list):
        raise NoRule("its bounds are tensors")
    if x_min == -math.inf:
        x_min = None
    if x_max == math.inf:
        x_max = None
    if x_min is None and x_max is None:
        return call.add("identity", x)
    return call.add("clip", x, min=x_min, max=x_max)


@operation("Where")
def _where(
    call: LayerCall, condition: Operand, x1: Operand | None = None, x2: Operand | None = None
) -> Value:
    if x1 is None or x2 is None:
        raise NoRule("the size of its result depends on values")
    mask = call.as_bool(call.tensor(condition))
    choices = [x for x in (x1, x2) if isinstance(x, Value)]
    call = replace(call, inputs=choices or [mask])  # a constant takes the other choice's type
    return call.combine("where", mask, call.tensor(x1), call.tensor(x2))


@operation("Cast", "ConvertToTensor", "Array")
def _cast(call: LayerCall, x: Value, *, dtype: str | None = None) -> Value:
    if dtype is None or dtype == x.dtype:
        return x
    if dtype not in BYTES_PER_VALUE:
        raise NoRule(f"it converts to {dtype}")
    return call.add("cast", x, to=call.builder.own_dtype(dtype))


def _filled(value: float, call: LayerCall, x: Value, *, dtype: str | None = None) -> Value:
    filler = call.step(
        "constant", shape=[], values=value, dtype=call.builder.own_dtype(dtype or x.dtype)
    )
    return call.add("expand", filler, shape=call.sizes(x))


OPERATIONS["ZerosLike"] = partial(_filled, 0.0)
OPERATIONS["OnesLike"] = partial(_filled, 1.0)


# Reductions

_REDUCTIONS = {
    "Sum": "reduce_sum", "Mean": "reduce_mean", "Max": "reduce_max", "Amax": "reduce_max",
    "Min": "reduce_min", "Amin": "reduce_min", "Any": "reduce_any", "All": "reduce_all",
    "Logsumexp": "logsumexp", "Var": "variance", "Prod": "reduce_product",
}  # fmt: skip


def _reduce(
    kind: str,
    call: LayerCall,
    x: Value,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    dtype: str | None = None,
) -> Value:
    if dtype not in (None, x.dtype):
        raise NoRule("it sets dtype")
    y = call.add(kind, x, axis=axis_names(x, axis), keep_dims=bool(keepdims))
    return _as_int32(call, y, source=x)


def _as_int32(call: LayerCall, y: Value, source: Value | None = None) -> Value:
    """Keras counts in int32 where our kinds use int64, unless it reduces a `source` of int64."""
    if y.dtype != "int64" or (source and source.dtype == "int64"):
        return y
    return call.step("cast", y, to="int32")


OPERATIONS.update({name: partial(_reduce, kind) for name, kind in _REDUCTIONS.items()})


@operation("Std")
def _std(call: LayerCall, x: Value, *, axis: Axes = None, keepdims: bool = False) -> Value:
    variance = call.step("variance", x, axis=axis_names(x, axis), keep_dims=bool(keepdims))
    return call.add("sqrt", variance)


@operation("Argmax", "Argmin")
def _arg_extreme(
    call: LayerCall, x: Value, *, axis: int | None = None, keepdims: bool = False
) -> Value:
    if axis is None:
        raise NoRule("it searches the whole batch")
    kind = call.class_name.lower()
    return _as_int32(call, call.add(kind, x, axis=axis_name(x, axis), keep_dims=bool(keepdims)))


@operation("Cumsum")
def _cumsum(
    call: LayerCall, x: Value, *, axis: int | None = None, dtype: str | None = None
) -> Value:
    if axis is None or dtype not in (None, x.dtype):
        raise NoRule("it sums over the whole batch, or in another type")
    y = call.add("cumsum", x, axis=axis_name(x, axis))
    return _as_int32(call, y, source=x)


@operation("TopK")
def _top_k(
    call: LayerCall, x: Value, *, k: int, sorted: bool = True, is_stable: bool = True
) -> list[Value]:
    """Ours is sorted and stable, which serves where neither is asked for."""
    values, indices = call.builder.add(
        "top_k", [x], **call.naming("", ""), k=k, axis=axis_name(x, -1)
    ).outputs
    return [values, _as_int32(call, indices)]


# Products


@operation("Matmul")
def _matmul(
    call: LayerCall,
    x1: Operand,
    x2: Operand,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Value:
    a, b = call.tensor(x1), call.tensor(x2)
    if transpose_a:
        a = transposed_matrices(call, a)
    if transpose_b:
        b = transposed_matrices(call, b)
    return call.add("matmul", a, b)


def transposed_matrices(call: LayerCall, x: Value) -> Value:
    return call.step("transpose", x, order=swapped(rank_of(x), -2, -1), layout="")


@operation("Einsum")
def einsum(call: LayerCall, *operands: Operand, subscripts: str) -> Value:
    if len(operands) > 2 or "->" not in subscripts:
        raise NoRule("it has over two operands, or does not spell out its result")
    tensors = [call.tensor(operand) for operand in operands]
    equation = written_out(subscripts, [rank_of(x) for x in tensors])
    return call.add("einsum", *tensors, equation=str(equation))
