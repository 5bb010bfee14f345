"""Arithmetic and logic, value by value, on tensors of any rank."""

from collections.abc import Sequence
from typing import ClassVar

from convplan.diagnostics import LayerError
from convplan.dtypes import fractional, promoted
from convplan.geometry import Shape
from convplan.layers.backward import Autocast, Backward, Extra, How, Keeps, pointwise
from convplan.layers.base import Pointwise, Storage, kind
from convplan.layers.merge import joined_shape
from convplan.values import Dtype, Unbounded

COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_LOGIC = ("logical_not", "logical_and", "logical_or", "logical_xor", "isnan", "isinf")
_GIVE_BOOL = (*COMPARISONS, *_LOGIC)
_KEEP_INTEGERS = (
    "negative", "square", "sign", "floor", "ceil", "round", "trunc", "minimum", "power",
    "remainder", "floor_divide",
)  # fmt: skip
_FLAT = ("sign", "floor", "ceil", "round", "trunc", "remainder", "floor_divide")
_KEEP_THE_OUTPUT = ("exp", "expm1", "sqrt", "rsqrt", "reciprocal", "tan")
_IN_FLOAT32 = (
    "exp", "expm1", "log", "log1p", "rsqrt", "square", "reciprocal", "tan", "asin", "acos", "sinh",
    "cosh", "power",
)  # fmt: skip


class Function(Pointwise):
    """A function that costs one operation for each value of its result."""

    storage: ClassVar[Storage] = "in_place"

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return y.size

    def output_dtypes(self, given: Sequence[str], network_dtype: str) -> tuple[str, ...]:
        if self.type in _GIVE_BOOL:
            return ("bool",)
        if self.type in _KEEP_INTEGERS:
            return (promoted(given),)
        return super().output_dtypes(given, network_dtype)

    @property
    def autocast(self) -> Autocast:
        return Autocast.FLOAT32 if self.type in _IN_FLOAT32 else Autocast.AS_GIVEN

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        if self.type in _FLAT or self.type == "negative":
            return pointwise(Keeps.NOTHING)
        if self.type in _KEEP_THE_OUTPUT:
            return pointwise(Keeps.OUTPUT, y.size)
        return pointwise(Keeps.INPUTS, 2 * y.size)


@kind(
    "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "square", "reciprocal", "negative", "sign",
    "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "erf", "floor", "ceil", "round",
    "trunc", "logical_not", "isnan", "isinf",
)  # fmt: skip
class Unary(Function):
    """A function of each value, as PyTorch defines it."""

    def output(self, inputs: Sequence[Shape]) -> Shape:
        return inputs[0]


@kind(
    "divide", "power", "minimum", "remainder", "floor_divide", "atan2", *COMPARISONS,
    "logical_and", "logical_or", "logical_xor",
)  # fmt: skip
class Binary(Function):
    """A function of two values, as PyTorch defines it. Its inputs stretch as those of `multiply`.

    The second value comes from a second input, or is the number `value`.
    """

    arity: ClassVar[tuple[int, float]] = (1, 2)

    value: Unbounded | None = None

    def output(self, inputs: Sequence[Shape]) -> Shape:
        if self.value is None and len(inputs) == 1:
            help = 'name two inputs, as in from = ["a", "b"], or add value'
            raise LayerError("input-count", "needs a second input or a value", "from", help)
        if self.value is not None and len(inputs) == 2:
            message = "has a value, and a second input too"
            raise LayerError("conflicting-keys", message, "value", "keep only one")
        return joined_shape(inputs, stretch=True)

    def output_dtypes(self, given: Sequence[str], network_dtype: str) -> tuple[str, ...]:
        if self.value is not None and not float(self.value).is_integer():
            given = [fractional(dtype, network_dtype) for dtype in given]
        return super().output_dtypes(given, network_dtype)

    def summary(self, inputs: Sequence[Shape]) -> str:
        return "" if self.value is None else f"{self.value:g}"

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        if self.type == "divide" and self.value is not None:
            return pointwise(Keeps.NOTHING)
        return super().backward(inputs, y, how)


@kind("where")
class Where(Function):
    """Its second input where its first is true, and elsewhere its third. All three stretch."""

    arity: ClassVar[tuple[int, float]] = (3, 3)

    def output(self, inputs: Sequence[Shape]) -> Shape:
        return joined_shape(inputs, stretch=True)

    def output_dtypes(self, given: Sequence[str], network_dtype: str) -> tuple[str, ...]:
        return (promoted(given[1:]),)

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return pointwise(Keeps.NOTHING)._replace(extras=(Extra(inputs[0].size, "bool"),))


@kind("cast")
class Cast(Pointwise):
    """Converts its values `to` another type; by default, to the network's own.

    A conversion to an integer type rounds towards zero.
    """

    storage: ClassVar[Storage] = "in_place"

    to: Dtype | None = None

    def output(self, inputs: Sequence[Shape]) -> Shape:
        return inputs[0]

    def output_dtypes(self, given: Sequence[str], network_dtype: str) -> tuple[str, ...]:
        return (self.to or network_dtype,)

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return 0

    def summary(self, inputs: Sequence[Shape]) -> str:
        return self.to or ""

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return pointwise(Keeps.NOTHING)
