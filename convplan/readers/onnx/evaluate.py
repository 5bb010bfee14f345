"""Working out, while a model is read, the operators whose inputs are all constants.

Most are shape arithmetic. Its numbers are Sizes, so the layers that use them follow the input.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from convplan.geometry import Dims
from convplan.graph.formulas import Size, computed, has_sizes
from convplan.graph.stored import Arrangement
from convplan.layers.tensors import MAX_VALUES
from convplan.readers.onnx.constants import (
    Array,
    Invalid,
    KnownTensor,
    is_float,
    present,
    type_name,
)
from convplan.readers.onnx.operation import Number, Operation, positions_of

END_OF_AXIS = 2**31 - 1
"""Exporters write this, or a larger number, for a slice that has no end."""
_MOST_EXACT_DENOMINATOR = 1024


def folded(op: Operation) -> KnownTensor | None:
    """The operator's one output, or None where it has to become a layer."""
    given = [operand for operand in op.inputs if operand is not None]
    constants = [operand for operand in given if isinstance(operand, KnownTensor)]
    if not op.is_standard or not constants or len(constants) < len(given):
        return None
    if op.operator in _REARRANGING:
        return _rearranged(op, constants)
    if op.operator not in _FOLDS or not all(constant.is_known for constant in constants):
        return None
    result = _FOLDS[op.operator](op, [constant.array for constant in constants])
    if result is None:
        return None
    return KnownTensor.of(result, op.output_types[0])


# Sizes


def never_negative(number: Number) -> bool:
    """True where the formula alone shows it, so that no condition is needed."""
    if not isinstance(number, Size):
        return bool(number >= 0)
    if number.operation in ("axis", "abs"):
        return True
    if number.operation == "max":
        return any(map(never_negative, number.operands))
    if number.operation == "%":
        return never_negative(number.operands[1])
    return number.operation != "-" and all(map(never_negative, number.operands))


def is_negative(number: Number) -> bool:
    return not never_negative(number) and bool(number < 0)


def is_exact_factor(number: float) -> bool:
    """True where a product with a size is the same in single and in double precision."""
    return math.isfinite(number) and number.as_integer_ratio()[1] <= _MOST_EXACT_DENOMINATOR


def _whole_quotient(a: Number, b: Number) -> Number:
    """ONNX divides whole numbers towards zero."""
    if is_negative(a) == is_negative(b):
        return a // b
    return -(-a // b)


def _equal(a: Number, b: Number) -> bool:
    # Exporters compare every size of an expand with -1.
    if never_negative(a) and not isinstance(b, Size) and b < 0:
        return False
    return bool(a == b)


def _truncated(number: Number) -> Number:
    return math.ceil(number) if is_negative(number) else math.floor(number)


_ON_SIZES: dict[str, Callable[..., Number]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Mod": operator.mod,
    "Neg": operator.neg,
    "Abs": abs,
    "Floor": math.floor,
    "Ceil": math.ceil,
    "Max": partial(computed, "max"),
    "Min": partial(computed, "min"),
    "Equal": _equal,
    "Less": lambda a, b: bool(a < b),
    "LessOrEqual": lambda a, b: bool(a <= b),
    "Greater": lambda a, b: bool(a > b),
    "GreaterOrEqual": lambda a, b: bool(a >= b),
    "Where": lambda condition, a, b: a if condition else b,
}
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Mod": np.mod,
    "Pow": np.float_power,
    "Neg": np.negative,
    "Abs": np.abs,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.round,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "Where": np.where,
}


def _each(function: Callable[..., Number], arrays: Sequence[Array]) -> Array:
    """A function of Python's own numbers, or of Sizes, value by value."""
    stretched = np.broadcast_arrays(*arrays)
    columns = [array.ravel().tolist() for array in stretched]
    results = [function(*numbers) for numbers in zip(*columns, strict=True)]
    return _objects(results).reshape(stretched[0].shape)


def _objects(numbers: Sequence[Number]) -> Array:
    return np.fromiter(numbers, dtype=object, count=len(numbers))


def _pinned(array: Array, element_type: int) -> Array:
    """Plain numbers in place of Sizes, which are taken never to change."""
    if array.dtype != object:
        return array
    plain = _each(lambda n: n.pinned() if isinstance(n, Size) else n, [array])
    return plain.astype(helper.tensor_dtype_to_np_dtype(element_type))


def _fits(dims: Sequence[Number]) -> bool:
    """True for a shape that is fixed, and small enough for its values to be kept."""
    return not has_sizes(list(dims)) and math.prod(dims) <= MAX_VALUES


def _elementwise(op: Operation, arrays: list[Array]) -> Array | None:
    if not _fits(np.broadcast_shapes(*(array.shape for array in arrays))):
        return None
    if op.operator == "Div" and not is_float(op.output_types[0]):
        return _each(_whole_quotient, arrays)
    function = _ON_NUMBERS[op.operator]
    if op.get("fmod"):
        function = np.fmod
    elif op.operator in _ON_SIZES and _follows_exactly(arrays):
        if op.operator in ("Max", "Min") and len(arrays) == 1:
            return arrays[0]
        return _each(_ON_SIZES[op.operator], arrays)
    return np.asarray(function(*map(_pinned, arrays, op.input_types)))


def _follows_exactly(arrays: Sequence[Array]) -> bool:
    """True where there are Sizes, and no fraction that a runtime would round otherwise than we."""
    if all(array.dtype != object for array in arrays):
        return False
    numbers = [present(n) for array in arrays for n in array.ravel().tolist()]
    return all(is_exact_factor(n) for n in numbers if isinstance(n, float))


def _cast(op: Operation, arrays: list[Array]) -> Array | None:
    x, target = arrays[0], op.output_types[0]
    if "float8" in type_name(target) or "float4" in type_name(target):
        return None  # further attributes say how these round
    if x.dtype != object or target in (TensorProto.FLOAT, TensorProto.DOUBLE):
        return x
    if target not in (TensorProto.INT32, TensorProto.INT64):
        return _pinned(x, op.input_types[0])
    if is_float(op.input_types[0]):
        return _each(_truncated, [x])
    return x


def _concat(op: Operation, arrays: list[Array]) -> Array | None:
    if sum(array.size for array in arrays) > MAX_VALUES:
        return None
    return np.concatenate(arrays, op.axis())


def _gather(op: Operation, arrays: list[Array]) -> Array | None:
    x, indices, axis = arrays[0], _pinned(arrays[1], TensorProto.INT64), op.axis()
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if not _fits(shape):
        return None
    return x.take(indices.ravel(), axis).reshape(shape)


def slices_of(op: Operation) -> dict[int, slice]:
    """What a Slice takes, by the position of each axis that it names."""
    starts, ends = op.numbers(1, "starts") or [], op.numbers(2, "ends") or []
    axes = positions_of(op.numbers(3, "axes") or range(len(starts)), op.rank)
    steps = op.numbers(4) or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in map(present, steps):
        raise Invalid("it needs a start, an end and a step other than 0 for each axis")
    slices = {}
    for axis, start, end, step in zip(axes, starts, ends, map(int, steps), strict=True):
        if step < 0 and present(end) >= END_OF_AXIS:
            end = -end - 1  # onnxruntime takes it for "no end" when it steps back, too
        slices[axis] = slice(start, end, step)
    return slices


def _slice(op: Operation, arrays: list[Array]) -> Array | None:
    if any(array.dtype == object for array in arrays[1:]):
        return None
    slices = slices_of(op)
    return arrays[0][tuple(slices.get(axis, slice(None)) for axis in range(op.rank))]


def _expand(op: Operation, arrays: list[Array]) -> Array | None:
    wanted = op.numbers(1) or []
    if not _fits(wanted) or not _fits(shape := np.broadcast_shapes(arrays[0].shape, tuple(wanted))):
        return None
    return np.broadcast_to(arrays[0], shape)


def filling_of(op: Operation) -> KnownTensor:
    """The number that a ConstantOfShape repeats."""
    if "value" in op.attributes:
        return KnownTensor.of_tensor(op.get("value"))
    return KnownTensor.of([0], TensorProto.FLOAT)


def _constant_of_shape(op: Operation, arrays: list[Array]) -> Array | None:
    shape = op.numbers(0) or []
    if not _fits(shape):
        return None
    return np.full(shape, filling_of(op).array.reshape(()))


def _scatter(op: Operation, arrays: list[Array]) -> Array | None:
    x, indices, updates = arrays
    if op.get("reduction", "none") != "none" or any(array.dtype == object for array in arrays):
        return None
    y = x.copy()
    y[tuple(np.moveaxis(indices, -1, 0))] = updates
    return y


def _range(op: Operation, arrays: list[Array]) -> Array | None:
    start, limit, delta = (array.item() for array in arrays)
    if has_sizes([start, limit, delta]) or (limit - start) / delta > MAX_VALUES:
        return None
    return np.arange(start, limit, delta)


def _reduce(combine: Callable[..., Number], op: Operation, arrays: list[Array]) -> Array | None:
    """Of a list of sizes."""
    if op.rank != 1 or op.numbers(1, "axes") not in (None, [0], [-1]):
        return None
    if op.get("noop_with_empty_axes"):
        return None
    total = _objects([combine(arrays[0].tolist())])
    if op.get("keepdims"):
        return total
    return total.reshape(())


_FOLDS: dict[str, Callable[[Operation, list[Array]], Array | None]] = {
    **dict.fromkeys(_ON_NUMBERS, _elementwise),
    "Cast": _cast,
    "Concat": _concat,
    "Gather": _gather,
    "Slice": _slice,
    "Expand": _expand,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "ScatterND": _scatter,
    "ReduceProd": partial(_reduce, math.prod),
    "ReduceSum": partial(_reduce, sum),
}

# The same values in another shape. No value is read, so weights go this way too.

_REARRANGING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")


def _rearranged(op: Operation, constants: Sequence[KnownTensor]) -> KnownTensor | None:
    x = constants[0]
    if any(setting.has_sizes for setting in constants[1:]):
        return None
    if op.operator == "Transpose":
        return _transposed(x, order_of(op))
    dims = _new_dims(op, np.broadcast_to(False, x.dims))
    if x.load is None:
        return replace(x, dims=dims)
    array = x.array.reshape(dims)
    return replace(x, dims=dims, load=lambda: array)


def order_of(op: Operation) -> Dims:
    """A Transpose's order of axes."""
    order = tuple(op.get("perm", reversed(range(op.rank))))
    if sorted(order) != list(range(op.rank)):
        raise Invalid("its perm does not name each axis once")
    return order


def _transposed(x: KnownTensor, order: Dims) -> KnownTensor | None:
    if x.stored and x.arrangement.order is not None:
        return None
    moved = replace(x, dims=tuple(x.dims[axis] for axis in order))
    if x.stored:
        moved = replace(moved, arrangement=Arrangement(split=x.dims, order=order))
    if x.load is None:
        return moved
    array = x.array.transpose(order)
    return replace(moved, load=lambda: array)


def _new_dims(op: Operation, x: Array) -> Dims:
    if op.operator == "Flatten":
        return (math.prod(x.shape[: op.get("axis")]), math.prod(x.shape[op.get("axis") :]))
    if op.operator == "Reshape":
        shape = op.numbers(1) or []
        if not op.get("allowzero"):
            shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
        return tuple(x.reshape(shape).shape)
    axes = tuple(op.numbers(1, "axes") or ())
    if op.operator == "Unsqueeze":
        return tuple(np.expand_dims(x, axes).shape)
    return tuple(x.squeeze(axes or None).shape)
