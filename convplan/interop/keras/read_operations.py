"""The operations of `keras.ops`, and those of TensorFlow that Keras 2 wraps in layers."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from string import ascii_letters
from typing import Any

from convplan.dtypes import BYTES_PER_VALUE, has_fractions
from convplan.graph.nodes import Value
from convplan.interop.keras.call import (
    Call,
    Constant,
    Unsupported,
    axis_name,
    axis_names,
    flattened,
    listed,
    rank_of,
    rejected,
    shape_of,
    swapped,
)
from convplan.interop.keras.table import OPERATIONS, operation
from convplan.interop.keras.wiring import leaves
from convplan.layers.base import axis_position, axis_positions
from convplan.layers.indexing import MAX_PARTS

Operand = Value | Constant
Axes = int | list[int] | None


def _camel_case(kind: str) -> str:
    return kind.title().replace("_", "")


# Value by value

_UNARY = {
    _camel_case(kind): kind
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
    _camel_case(kind): kind
    for kind in (
        "add", "subtract", "multiply", "divide", "maximum", "minimum", "power", "floor_divide",
        "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "logical_and",
        "logical_or", "logical_xor",
    )
} | {"TrueDivide": "divide", "Mod": "remainder", "Arctan2": "atan2"}  # fmt: skip


def _unary(kind: str, call: Call, x: Value) -> Value:
    return call.add(kind, x)


def _binary(kind: str, call: Call, x1: Operand, x2: Operand) -> Value:
    y = None
    if isinstance(x1, Value) and not isinstance(x2, Value):
        y = _with_constant(call, kind, x1, x2, is_first=True)
    elif isinstance(x2, Value) and not isinstance(x1, Value):
        y = _with_constant(call, kind, x2, x1, is_first=False)
    return y or call.combine(kind, call.tensor(x1), call.tensor(x2))


def _with_constant(
    call: Call, kind: str, x: Value, constant: Constant, is_first: bool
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
        return rescale(call, x, 1, _negated(constant))
    if kind == "subtract":
        return rescale(call, x, -1, constant)
    if kind == "divide" and is_first and all(values):
        return rescale(call, x, _inverted(constant), 0)
    if sizes:
        return None
    if kind == "maximum":
        return call.add("clip", x, min=float(values[0]))
    if kind == "minimum":
        return call.add("clip", x, max=float(values[0]))
    return call.add(kind, x, value=float(values[0])) if is_first else None


def _negated(constant: Constant) -> Constant:
    return list(map(_negated, constant)) if isinstance(constant, list) else -constant


def _inverted(constant: Constant) -> Constant:
    return list(map(_inverted, constant)) if isinstance(constant, list) else 1 / constant


def rescale(call: Call, x: Value, scale: Constant, offset: Constant) -> Value:
    """x × scale + offset, with constants that stretch as in NumPy."""
    scales, offsets = _per_channel(x, scale), _per_channel(x, offset)
    if scales is not None and offsets is not None:
        return call.add("rescale", x, scale=scales, offset=offsets)
    if scale != 1:
        x = call.combine("multiply", x, call.tensor(scale), role="" if offset == 0 else "scale")
    return x if offset == 0 else call.combine("add", x, call.tensor(offset))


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
    return (
        list(map(float, values)) if is_along_channels and x.shape.channels == len(values) else None
    )


OPERATIONS.update({name: partial(_unary, kind) for name, kind in _UNARY.items()})
OPERATIONS.update({name: partial(_binary, kind) for name, kind in _BINARY.items()})


@operation("Round")
def _round(call: Call, x: Value, *, decimals: int = 0) -> Value:
    if decimals:
        raise Unsupported("it sets decimals")
    return call.add("round", x)


@operation("Clip")
def _clip(call: Call, x: Value, *, x_min: Operand | None, x_max: Operand | None) -> Value:
    if isinstance(x_min, Value | list) or isinstance(x_max, Value | list):
        raise Unsupported("its bounds are tensors")
    low = None if x_min == -math.inf else x_min
    high = None if x_max == math.inf else x_max
    if low is None and high is None:
        return call.add("identity", x)
    return call.add("clip", x, min=low, max=high)


@operation("Where")
def _where(
    call: Call, condition: Operand, x1: Operand | None = None, x2: Operand | None = None
) -> Value:
    if x1 is None or x2 is None:
        raise Unsupported("the size of its result depends on values")
    mask = call.as_bool(call.tensor(condition))
    choices = [x for x in (x1, x2) if isinstance(x, Value)]
    call = replace(call, inputs=choices or [mask])  # a constant takes the other choice's type
    return call.combine("where", mask, call.tensor(x1), call.tensor(x2))


@operation("Cast", "ConvertToTensor", "Array")
def _cast(call: Call, x: Value, *, dtype: str | None = None) -> Value:
    if dtype is None or dtype == x.dtype:
        return x
    if dtype not in BYTES_PER_VALUE:
        raise Unsupported(f"it converts to {dtype}")
    return call.add("cast", x, to=None if dtype == call.builder.graph.dtype else dtype)


def _filled(value: float, call: Call, x: Value, *, dtype: str | None = None) -> Value:
    dtype = dtype or x.dtype
    own_dtype = None if dtype == call.builder.graph.dtype else dtype
    filler = call.step("constant", shape=[], values=value, dtype=own_dtype)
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
    call: Call,
    x: Value,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    dtype: str | None = None,
) -> Value:
    if dtype not in (None, x.dtype):
        raise Unsupported("it sets dtype")
    y = call.add(kind, x, axis=axis_names(x, axis), keep_dims=bool(keepdims))
    return _as_int32(call, y) if x.dtype != "int64" else y


def _as_int32(call: Call, y: Value) -> Value:
    """Keras counts in int32 where our kinds, like PyTorch, use int64."""
    return call.step("cast", y, to="int32") if y.dtype == "int64" else y


OPERATIONS.update({name: partial(_reduce, kind) for name, kind in _REDUCTIONS.items()})


@operation("Std")
def _std(call: Call, x: Value, *, axis: Axes = None, keepdims: bool = False) -> Value:
    variance = call.step("variance", x, axis=axis_names(x, axis), keep_dims=bool(keepdims))
    return call.add("sqrt", variance)


@operation("Argmax", "Argmin")
def _arg_extreme(call: Call, x: Value, *, axis: int | None = None, keepdims: bool = False) -> Value:
    if axis is None:
        raise Unsupported("it searches the whole batch")
    kind = call.class_name.lower()
    return _as_int32(call, call.add(kind, x, axis=axis_name(x, axis), keep_dims=bool(keepdims)))


@operation("Cumsum")
def _cumsum(call: Call, x: Value, *, axis: int | None = None, dtype: str | None = None) -> Value:
    if axis is None or dtype not in (None, x.dtype):
        raise Unsupported("it sums over the whole batch, or in another type")
    y = call.add("cumsum", x, axis=axis_name(x, axis))
    return _as_int32(call, y) if x.dtype != "int64" else y


@operation("TopK")
def _top_k(
    call: Call, x: Value, *, k: int, sorted: bool = True, is_stable: bool = True
) -> list[Value]:
    """Ours is sorted and stable, which serves where neither is asked for."""
    values, indices = call.builder.add(
        "top_k", [x], **call.naming("", ""), k=k, axis=axis_name(x, -1)
    ).outputs
    return [values, _as_int32(call, indices)]


# Products


@operation("Matmul")
def _matmul(
    call: Call, x1: Operand, x2: Operand, *, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    a, b = call.tensor(x1), call.tensor(x2)
    if transpose_a:
        a = transposed_matrices(call, a)
    if transpose_b:
        b = transposed_matrices(call, b)
    return call.add("matmul", a, b)


def transposed_matrices(call: Call, x: Value) -> Value:
    return call.step("transpose", x, order=swapped(rank_of(x), -2, -1), layout="")


def spelled_out(terms: Sequence[str], result: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """An einsum's terms and result, with a letter for each axis that dots stand for."""
    spare = "".join(letter for letter in ascii_letters if letter not in "".join(terms) + result)
    hidden = [
        max(rank - len(term.replace("...", "")), 0) if "..." in term else 0
        for term, rank in zip(terms, ranks, strict=True)
    ]
    letters = spare[: max(hidden)]
    spelled = [
        term.replace("...", letters[len(letters) - number :])
        for term, number in zip(terms, hidden, strict=True)
    ]
    return spelled, result.replace("...", letters)


@operation("Einsum")
def einsum(call: Call, *operands: Operand, subscripts: str) -> Value:
    if len(operands) > 2 or "->" not in subscripts:
        raise Unsupported("it has over two operands, or does not spell out its result")
    tensors = [call.tensor(operand) for operand in operands]
    *terms, result = re.split(",|->", subscripts.replace(" ", ""))
    terms, result = spelled_out(terms, result, [rank_of(x) for x in tensors])
    return call.add("einsum", *tensors, equation=f"{','.join(terms)}->{result}")


# Rearrangements


@operation("Concatenate")
def concatenate(call: Call, xs: Value | list[Operand], *, axis: int = 0) -> Value:
    parts = [call.tensor(x) for x in (xs if isinstance(xs, list) else [xs])]
    if len(parts) == 1:
        return call.add("identity", parts[0])
    parts = call.builder.aligned(parts)
    lead = next((x for x in parts if x.shape and x.shape.layout), parts[0])
    return call.add("concat", *parts, axis=axis_name(lead, axis))


@operation("Stack")
def _stack(call: Call, xs: list[Operand], *, axis: int = 0) -> Value:
    return call.add("stack", *map(call.tensor, xs), axis=axis)


@operation("Reshape")
def _reshape(call: Call, x: Value, *, newshape: int | list[int | None]) -> Value:
    sizes = [newshape] if isinstance(newshape, int) else newshape
    if not all(size is None or (isinstance(size, int) and size) for size in sizes):
        raise Unsupported("its shape is computed")
    pattern = [-1 if size is None else size for size in sizes]
    return _lettered_view(call, x, pattern)


def _lettered_view(call: Call, x: Value, pattern: Sequence[Any]) -> Value:
    keeps_batch = pattern[:1] == [0]
    if x.shape is not None and pattern[:1] == [-1]:
        keeps_batch = math.prod(pattern[1:]) == math.prod(x.shape.dims[1:])
    layout = call.letters_for(len(pattern)) if keeps_batch else ""
    return call.add("view", x, shape=pattern, layout=layout)


@operation("Ravel")
def _ravel(call: Call, x: Value) -> Value:
    return call.add("view", x, shape=[-1])


@operation("ExpandDims")
def _expand_dims(call: Call, x: Value, *, axis: int | list[int]) -> Value:
    rank = rank_of(x) + len(listed(axis))
    sizes: list[Any] = list(call.sizes(x))
    positions = sorted(range(rank)[position] for position in listed(axis))
    for position in positions:
        sizes.insert(position, 1)
    return _lettered_view(call, x, _with_kept(sizes, positions[0]))


def _with_kept(sizes: list[Any], kept: int) -> list[Any]:
    """A view's shape that keeps so many axes, and needs no formula for a sole later size."""
    later = sizes[kept:]
    if sum(1 for size in later if not isinstance(size, int)) == 1:
        later = [size if isinstance(size, int) else -1 for size in later]
    return [0] * kept + later


@operation("Squeeze")
def _squeeze(call: Call, x: Value, *, axis: Axes = None) -> Value:
    sizes = call.sizes(x)
    if axis is None:
        gone = [position for position, size in enumerate(sizes) if size == 1]
    else:
        gone = sorted(axis_positions(tuple(listed(axis)), shape_of(x)))
        if not all(sizes[position] == 1 for position in gone):
            raise rejected("reshape-mismatch", f"drops an axis of {x.shape} whose size is not 1")
    if not gone:
        return call.add("identity", x)
    rest = [size for position, size in enumerate(sizes) if position not in gone]
    return _lettered_view(call, x, _with_kept(rest, gone[0]))


@operation("Transpose")
def _transpose(call: Call, x: Value, *, axes: list[int] | None = None) -> Value:
    return call.add("transpose", x, order=axes or list(reversed(range(rank_of(x)))))


@operation("Swapaxes")
def _swapaxes(call: Call, x: Value, *, axis1: int, axis2: int) -> Value:
    return call.add("transpose", x, order=swapped(rank_of(x), axis1, axis2))


@operation("Moveaxis")
def _moveaxis(
    call: Call, x: Value, *, source: int | list[int], destination: int | list[int]
) -> Value:
    moved = axis_positions(tuple(listed(source)), shape_of(x))
    places = axis_positions(tuple(listed(destination)), shape_of(x))
    order = [axis for axis in range(rank_of(x)) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return call.add("transpose", x, order=order)


@operation("Flip")
def _flip(call: Call, x: Value, *, axis: Axes = None) -> Value:
    return call.add("flip", x, axis=axis_names(x, axis))


@operation("Roll")
def _roll(call: Call, x: Value, *, shift: int | list[int], axis: Axes = None) -> Value:
    if axis is None:
        raise Unsupported("it rolls the whole batch")
    shifts = [shift] * len(listed(axis)) if isinstance(shift, int) else shift
    return call.add("roll", x, shift=shifts if shifts[1:] else shifts[0], axis=axis_names(x, axis))


@operation("Tile")
def _tile(call: Call, x: Value, *, repeats: int | list[int]) -> Value:
    return call.add("tile", x, times=_numbers(listed(repeats)))


@operation("Repeat")
def _repeat(call: Call, x: Value, *, repeats: int | list[int], axis: int | None = None) -> Value:
    if axis is None or not isinstance(repeats, int):
        raise Unsupported("it repeats the whole batch, or some values more often than others")
    return call.repeat(x, axis, repeats, role="")


@operation("BroadcastTo")
def _broadcast_to(call: Call, x: Value, *, shape: list[int]) -> Value:
    return call.add("expand", x, shape=_numbers(shape))


def _numbers(setting: Any) -> Any:
    if any(leaves(setting, Value)):
        raise Unsupported("a tensor gives one of its settings")
    return setting


@operation("Pad")
def _pad(
    call: Call,
    x: Value,
    constant_values: Operand | None = None,
    *,
    pad_width: int | list[Any],
    mode: str = "constant",
) -> Value:
    if mode.lower() not in ("constant", "reflect"):
        raise Unsupported(f"it pads in {mode} mode")
    sizes, values = flattened(_numbers(pad_width))
    if len(values) <= 2:
        pairs = [[values[0], values[-1]]] * rank_of(x)
    elif sizes == (rank_of(x), 2):
        pairs = [values[start : start + 2] for start in range(0, len(values), 2)]
    else:
        raise rejected("rank-mismatch", f"has {len(values)} pads for an input of {x.shape}")
    keys: dict[str, Any] = {"mode": mode.lower(), "value": _numbers(constant_values) or 0}
    shape = shape_of(x)
    padded = [axis for axis, pair in enumerate(pairs) if any(pair)]
    spatial = [shape.layout.index(letter) for letter in shape.axes]
    if spatial and set(padded) <= set(spatial):
        return call.add("pad", x, padding=[pairs[axis] for axis in spatial], **keys)
    if not padded:
        return call.add("identity", x)
    return call.add(
        "pad", x, axis=axis_names(x, padded), padding=[pairs[a] for a in padded], **keys
    )


# Picking


@operation("GetItem")
def _get_item(call: Call, x: Value, key: Any) -> Value:
    items = _index_for_each_axis(x, key if isinstance(key, list) else [key])
    y, axis = x, 0
    for item in items:
        if item is None:
            y = _expand_dims(call, y, axis=axis)
        elif isinstance(item, int):
            y = call.add("gather", y, axis=axis_name(y, axis), index=item)
            continue
        elif item != slice(None):
            y = _slice(call, y, axis, item)
        axis += 1
    return y


def _index_for_each_axis(x: Value, key: list[Any]) -> list[int | slice | None]:
    items = []
    for item in _numbers(key):
        if isinstance(item, dict):  # a slice of Keras 2
            item = slice(item["start"], item["stop"], item["step"])
        if isinstance(item, list):
            raise Unsupported("it indexes by an array")
        items.append(item)
    missing = rank_of(x) - sum(1 for item in items if item is not None and item is not ...)
    if missing < 0:
        raise rejected("rank-mismatch", f"has more indices than its input ({x.shape}) has axes")
    gap = items.index(...) if ... in items else len(items)
    return [*items[:gap], *[slice(None)] * missing, *items[gap + 1 :]]


def _slice(call: Call, x: Value, axis: int, part: slice) -> Value:
    start, stop, step = part.start, part.stop, part.step or 1
    if step < 0:
        # In the reversed axis, the place that was i is -1 - i.
        x = call.step("flip", x, axis=axis_name(x, axis))
        start = None if start is None else -1 - start
        stop = None if stop is None else -1 - stop
        step = -step
    return call.add("slice", x, start=start, stop=stop, step=step, axis=axis_name(x, axis))


@operation("Take")
def _take(call: Call, x: Operand, indices: Operand, *, axis: int | None = None) -> Value:
    source = call.tensor(x)
    if axis is None:
        source, axis = call.step("view", source, shape=[-1]), 0
    if not isinstance(indices, Value) and len(flattened(indices)[0]) <= 1:
        return call.add("gather", source, axis=axis_name(source, axis), index=indices)
    if not isinstance(indices, Value):
        sizes, values = flattened(indices)
        indices = call.step("constant", shape=sizes, values=values, dtype="int32")
    return call.add(
        "gather", source, call.builder.without_letters(indices), axis=axis_name(source, axis)
    )


@operation("Split")
def _split(
    call: Call,
    x: Value,
    *,
    indices_or_sections: int | list[int] | None = None,
    num_or_size_splits: int | list[int] | None = None,
    axis: int = 0,
) -> list[Value]:
    """Keras lists the places of the cuts, and TensorFlow the sizes of the parts."""
    cuts = _numbers(num_or_size_splits if indices_or_sections is None else indices_or_sections)
    if isinstance(cuts, int):
        return _parts(call, x, axis, parts=cuts)
    if indices_or_sections is None:
        return _parts(call, x, axis, sizes=cuts)
    sizes = [stop - start for start, stop in pairwise([0, *cuts])]
    if all(size > 0 for size in sizes):
        return _parts(call, x, axis, sizes=[*sizes, -1])
    return [_slice(call, x, axis, slice(*ends)) for ends in pairwise([0, *cuts, None])]


@operation("Unstack")
def _unstack(call: Call, x: Value, *, num: int | None = None, axis: int = 0) -> list[Value]:
    return _parts(call, x, axis, parts=num or int(call.sizes(x)[axis]), keep_dims=False)


def _parts(call: Call, x: Value, axis: int, **keys: Any) -> list[Value]:
    if keys.get("parts", 0) > MAX_PARTS:
        raise Unsupported(f"it has over {MAX_PARTS:,} parts")
    node = call.builder.add("split", [x], **call.naming("", ""), axis=axis_name(x, axis), **keys)
    return list(node.outputs)


# TensorFlow

_TENSORFLOW_SAME = (
    "add", "subtract", "multiply", "divide", "maximum", "minimum", "equal", "not_equal", "less",
    "less_equal", "greater", "greater_equal", "logical_and", "logical_or", "logical_not", "exp",
    "log", "sqrt", "rsqrt", "square", "reciprocal", "negative", "sign", "sin", "cos", "erf",
    "floor", "ceil", "round", "abs", "relu", "relu6", "sigmoid", "tanh", "silu", "selu", "elu",
    "gelu", "softplus", "softsign", "leaky_relu", "softmax", "log_softmax", "stop_gradient", "cast",
    "where", "matmul", "stack", "unstack", "reshape", "expand_dims", "squeeze", "transpose", "roll",
    "tile", "repeat", "broadcast_to", "pad", "split", "resize", "depth_to_space", "space_to_depth",
    "zeros_like", "ones_like", "convert_to_tensor",
)  # fmt: skip
TENSORFLOW = {name: _camel_case(name) for name in _TENSORFLOW_SAME} | {
    "truediv": "Divide", "pow": "Power", "floormod": "Mod", "floordiv": "FloorDivide",
    "swish": "Silu", "identity": "Copy", "clip_by_value": "Clip", "concat": "Concatenate",
    "reverse": "Flip", "getitem": "GetItem", "reduce_sum": "Sum", "reduce_mean": "Mean",
    "reduce_max": "Max", "reduce_min": "Min", "reduce_prod": "Prod", "reduce_any": "Any",
    "reduce_all": "All", "reduce_variance": "Var", "reduce_std": "Std",
}  # fmt: skip
"""From the last part of a function's name to the operation that does the same."""
_TENSORFLOW_KEYS = {
    "x": "x1", "y": "x2", "b": "x2", "perm": "axes", "paddings": "pad_width", "slice_spec": "key",
    "clip_value_min": "x_min", "clip_value_max": "x_max", "method": "interpolation",
    "multiples": "repeats",
}  # fmt: skip


def tensorflow_keys(name: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    """A TensorFlow function's arguments by Keras's names. One that is None has its default."""
    names = _TENSORFLOW_KEYS | ({"shape": "newshape"} if name == "Reshape" else {})
    given = {names.get(key, key): value for key, value in kwargs.items() if value is not None}
    return {key: value for key, value in given.items() if (key, value) != ("conjugate", False)}
