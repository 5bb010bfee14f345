"""The values of an ONNX graph that don't depend on its input: weights, and shape arithmetic."""

import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from convplan.geometry import Dims
from convplan.interop.tracing.operands import MAX_VALUES, Unsupported

Values = NDArray[Any]
Attributes = Mapping[str, Any]


class Constant:
    """Its values are read only when they are asked for, and those of weights never are."""

    def __init__(self, dims: Dims, load: Callable[[], Values], stored: Hashable = None) -> None:
        self.dims = dims
        self.load = load
        self.stored = stored  # identifies the weights that it is a view of, if any

    @classmethod
    def of(cls, values: Any) -> "Constant":
        array = np.asarray(values)
        return cls(array.shape, lambda: array)

    @classmethod
    def of_tensor(cls, tensor: TensorProto, stored: str | None = None) -> "Constant":
        def load() -> Values:
            if tensor.data_location == TensorProto.EXTERNAL:
                raise Unsupported(
                    f"it needs the values of {tensor.name}, which lie in another file"
                )
            return numpy_helper.to_array(tensor)

        return cls(tuple(tensor.dims), load, stored)

    @classmethod
    def of_input(cls, name: str, dims: Dims) -> "Constant":
        def load() -> Values:
            raise Unsupported(f"it needs the values of {name}, which is an input")

        return cls(dims, load, name)

    @cached_property
    def array(self) -> Values:
        _need_small(self.dims)
        with np.errstate(all="ignore"):
            return np.asarray(self.load())

    @property
    def numbers(self) -> list[Any]:
        """Flat. Sizes keep what they were measured on, and 0.1 in single precision is 0.1."""
        flat = self.array.ravel()
        return [float(str(n)) for n in flat] if flat.dtype.kind == "f" else list(flat.tolist())


def _need_small(dims: Sequence[int]) -> None:
    if math.prod(dims) > MAX_VALUES:
        raise Unsupported("it computes with weights, or with a very large constant")


def target_shape(dims: Dims, shape: Constant) -> list[int]:
    """In a Reshape, 0 keeps the size."""
    return [n or dims[axis] for axis, n in enumerate(shape.numbers)]


def slices_of(inputs: Sequence[Any], attributes: Attributes, rank: int) -> dict[int, slice]:
    given = [x and x.numbers for x in (*inputs[1:], None, None, None, None)]
    starts, ends, axes, steps = (
        values or attributes.get(key, [])
        for values, key in zip(given, ("starts", "ends", "axes", "steps"), strict=False)
    )
    rows = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True)
    return {axis % rank: slice(start, end, step) for axis, start, end, step in rows}


def _rearranged(op: str, x: Values, inputs: Sequence[Any], attributes: Attributes) -> Values:
    if op == "Reshape":
        return x.reshape(target_shape(x.shape, inputs[1]))
    if op == "Transpose":
        return x.transpose(attributes.get("perm"))
    if op == "Flatten":
        return x.reshape(math.prod(x.shape[: attributes.get("axis", 1)]), -1)
    # Later opsets moved `axes` from an attribute to the second input.
    axes = tuple(inputs[1].numbers if inputs[1:] and inputs[1] else attributes.get("axes", ()))
    return np.expand_dims(x, axes) if op == "Unsqueeze" else x.squeeze(axes or None)


def _cast(x: Values, to: int) -> Values:
    dtype = helper.tensor_dtype_to_np_dtype(to)
    return x if x.dtype == object and dtype.kind == "i" else x.astype(dtype)


def _divide(a: Values, b: Values) -> Any:
    """Whole numbers are divided towards zero."""
    return a / b if a.dtype.kind == "f" else np.where((a < 0) == (b < 0), a // b, -(-a // b))


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": _divide,
    "Mod": operator.mod, "Pow": operator.pow, "Neg": operator.neg, "Abs": np.abs,
    "Floor": np.floor, "Ceil": np.ceil, "Round": np.round, "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal, "Equal": np.equal, "Less": np.less, "Greater": np.greater,
    "Not": np.logical_not, "And": np.logical_and, "Or": np.logical_or, "Where": np.where,
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
}  # fmt: skip
FOLDED = {*_ELEMENTWISE, "Shape", "ConstantOfShape", "Range", "ReduceProd"}
"""Beyond the operators that are layers too."""


def _literal(attributes: Attributes) -> Constant:
    (value,) = attributes.values()
    return Constant.of_tensor(value) if isinstance(value, TensorProto) else Constant.of(value)


def _stretched(x: Constant, dims: Sequence[int]) -> Constant:
    shape = np.broadcast_shapes(x.dims, tuple(dims))
    return Constant(shape, lambda: np.broadcast_to(x.array, shape))


def fold(op: str, inputs: Sequence[Any], attributes: Attributes) -> Constant:
    """The result of an operator whose inputs are all constants."""
    if op == "Constant":
        return _literal(attributes)
    x: Constant = inputs[0]
    if op == "ConstantOfShape":
        value = _literal(attributes).array if attributes else np.zeros(1, np.float32)
        filled = _stretched(Constant.of(value.reshape(())), x.numbers)
        # Anything but zeros or ones stands in for weights, in a file that was stripped of them.
        filled.stored = filled if x.stored and value not in (0, 1) else None
        return filled
    if op == "Expand":
        return _stretched(x, inputs[1].numbers)
    if op in ("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze"):
        dims = _rearranged(op, np.broadcast_to(False, x.dims), inputs, attributes).shape
        return Constant(dims, lambda: _rearranged(op, x.array, inputs, attributes), x.stored)
    if op == "Cast":
        return Constant(x.dims, lambda: _cast(x.array, attributes["to"]), x.stored)
    if op in ("Identity", "CastLike"):
        return Constant(x.dims, lambda: x.array, x.stored)
    if op in _ELEMENTWISE:
        dims = np.broadcast_shapes(*(each.dims for each in inputs))
        return Constant(dims, lambda: _kept(_ELEMENTWISE[op](*(each.array for each in inputs))))
    return Constant.of(_computed(op, inputs, attributes))


def _computed(op: str, inputs: Sequence[Any], attributes: Attributes) -> Any:
    x: Constant = inputs[0]
    if op == "Range":
        start, stop, step = (each.numbers[0] for each in inputs)
        _need_small([abs((stop - start) // step)])
        return np.arange(start, stop, step)
    if op == "Concat":
        _need_small([sum(math.prod(each.dims) for each in inputs)])
        return np.concatenate([each.array for each in inputs], attributes["axis"])
    if op == "Gather":
        _need_small([*x.dims[1:], *inputs[1].dims])
        return _kept(x.array.take(inputs[1].array.astype(int), attributes.get("axis", 0)))
    if op == "Slice":
        slices = slices_of(inputs, attributes, len(x.dims))
        return x.array[tuple(slices.get(axis, slice(None)) for axis in range(len(x.dims)))]
    if op == "ReduceProd" and len(x.dims) == 1:
        return _kept(x.array.prod(keepdims=bool(attributes.get("keepdims", 1))))
    raise Unsupported


def _kept(result: Any) -> Any:
    """NumPy hands back a lone size bare, and would turn it into a plain integer."""
    return np.array(result, dtype=object) if isinstance(result, int) else result
