"""Numbers that are computed from the sizes of tensors, and that remember how.

A model writes `x.view(b, h * w, c)`, and a spec `"${shape('stem')[2] // 2}"`. Either gives a Size,
so that the layer can be worked out again for another input. Where code turns a Size into a plain
number or branches on it, what it took for granted is kept as a condition.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

from pydantic import ValidationError

from convplan.diagnostics import LayerError
from convplan.geometry import MAX_SIZE, Shape, larger, smaller
from convplan.graph.nodes import Lost, Value
from convplan.layers import Layer

Number = int | float
_MOST_TERMS = 60
"""A longer formula would pass the limits on a spec's expressions, and nobody could read it."""

_SIGNS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": lambda *sizes: reduce(smaller, sizes),
    "max": lambda *sizes: reduce(larger, sizes),
    "abs": abs,
    "floor": math.floor,
    "ceil": math.ceil,
    "round": round,
}
_OPERATIONS = _SIGNS | _FUNCTIONS
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_BINDING = {"+": 1, "-": 1, "*": 2, "/": 2, "//": 2, "%": 2, "**": 3}
"""How tightly a sign holds its operands. Comparisons hold them least."""


class Unavailable(Lost):
    """A number is needed that is not known: an error has left it open, or it is being searched."""


class Conditions:
    """What must be true of the sizes for a graph to be the network that it was made from."""

    def __init__(self) -> None:
        self.assumed: list[Size] = []
        """Comparisons that all hold at the graph's own input."""
        self.fixed = False
        """True where nothing is known of any other input."""


class Size:
    """An axis's size, or arithmetic on such sizes. It acts like the number that it now is."""

    __slots__ = ("conditions", "operands", "operation", "terms", "value")

    def __init__(
        self,
        operation: str,
        operands: tuple[Any, ...],
        value: Number | None,
        conditions: Conditions,
    ) -> None:
        self.operation = operation
        self.operands = operands  # for "axis" a tensor and a position; else Sizes and numbers
        self.value = value  # None while the size is being searched for
        self.conditions = conditions
        self.terms: int = 1 + sum(part.terms for part in operands if isinstance(part, Size))

    @classmethod
    def of_axis(cls, tensor: Value, axis: int, conditions: Conditions) -> "Size":
        if tensor.shape is None:
            raise Unavailable
        size = tensor.shape.dims[axis]
        value = size if isinstance(size, int) else None
        return cls("axis", (tensor, axis), value, conditions)

    def at(self, shape_of: Callable[[Value], Shape]) -> Any:
        """Its value where the tensors have other shapes, whose sizes may be symbolic."""
        if self.operation == "axis":
            tensor, axis = self.operands
            return shape_of(tensor).dims[axis]
        return _OPERATIONS[self.operation](*value_at(self.operands, shape_of))

    def tensors(self) -> Iterator[Value]:
        """The tensors whose sizes it is computed from."""
        if self.operation == "axis":
            yield self.operands[0]
        for part in self.operands:
            if isinstance(part, Size):
                yield from part.tensors()

    def moved(self, tensor_for: Callable[[Value], Value], conditions: Conditions) -> "Size":
        """The same formula over the tensors of another graph."""
        if self.operation == "axis":
            tensor, axis = self.operands
            return Size("axis", (tensor_for(tensor), axis), self.value, conditions)
        operands = map_sizes(self.operands, lambda part: part.moved(tensor_for, conditions))
        return Size(self.operation, operands, self.value, conditions)

    def text(self, name_of: Callable[[Value], str]) -> str:
        """The formula as a spec's expression spells it, without its `${…}`."""
        if self.operation == "axis":
            tensor, axis = self.operands
            return f"shape({name_of(tensor)!r})[{axis}]"
        if self.operation in _FUNCTIONS:
            arguments = [_spelled(part, name_of, 0) for part in self.operands]
            return f"{self.operation}({', '.join(arguments)})"
        binding = _BINDING.get(self.operation, 0)
        right_binding = left_binding = binding + 1
        if binding in (1, 2):  # sums and products group from the left
            left_binding = binding
        left = _spelled(self.operands[0], name_of, left_binding)
        right = _spelled(self.operands[1], name_of, right_binding)
        return f"{left} {self.operation} {right}"

    def now(self) -> Number:
        """Its present value, with nothing assumed."""
        if self.value is None:
            raise Unavailable
        return self.value

    def pinned(self) -> Number:
        """Its present value, for code that will go on as if it never had another."""
        self.conditions.assumed.append(
            Size("==", (self, self.now()), value=True, conditions=self.conditions)
        )
        return self.now()

    def __bool__(self) -> bool:
        holds = bool(self.now())
        if self.operation in _OPPOSITES:
            operation, operands = self.operation, self.operands
        else:
            operation, operands = "!=", (self, 0)
        if not holds:
            operation = _OPPOSITES[operation]
        self.conditions.assumed.append(Size(operation, operands, True, self.conditions))
        return holds

    def __index__(self) -> int:
        return operator.index(self.pinned())  # type: ignore[arg-type]

    def __int__(self) -> int:
        if self >= 0:
            return operator.index(math.floor(self))
        return operator.index(math.ceil(self))

    def __float__(self) -> float:
        return float(self.pinned())

    def __hash__(self) -> int:
        return hash(self.pinned())

    def __repr__(self) -> str:
        return "?" if self.value is None else repr(self.value)

    def __neg__(self) -> Any:
        return computed("-", 0, self)

    def __pos__(self) -> "Size":
        return self

    def __abs__(self) -> Any:
        return computed("abs", self)

    def _rounded(self, operation: str) -> Any:
        if isinstance(self.value, int):
            return self
        return computed(operation, self)

    def __floor__(self) -> Any:
        return self._rounded("floor")

    def __ceil__(self) -> Any:
        return self._rounded("ceil")

    def __round__(self) -> Any:
        return self._rounded("round")

    def __add__(self, other: object) -> Any:
        return computed("+", self, other)

    def __radd__(self, other: object) -> Any:
        return computed("+", other, self)

    def __sub__(self, other: object) -> Any:
        return computed("-", self, other)

    def __rsub__(self, other: object) -> Any:
        return computed("-", other, self)

    def __mul__(self, other: object) -> Any:
        return computed("*", self, other)

    def __rmul__(self, other: object) -> Any:
        return computed("*", other, self)

    def __truediv__(self, other: object) -> Any:
        return computed("/", self, other)

    def __rtruediv__(self, other: object) -> Any:
        return computed("/", other, self)

    def __floordiv__(self, other: object) -> Any:
        return computed("//", self, other)

    def __rfloordiv__(self, other: object) -> Any:
        return computed("//", other, self)

    def __mod__(self, other: object) -> Any:
        return computed("%", self, other)

    def __rmod__(self, other: object) -> Any:
        return computed("%", other, self)

    def __pow__(self, other: object) -> Any:
        return computed("**", self, other)

    def __rpow__(self, other: object) -> Any:
        return computed("**", other, self)

    def __eq__(self, other: object) -> Any:
        return computed("==", self, other)

    def __ne__(self, other: object) -> Any:
        return computed("!=", self, other)

    def __lt__(self, other: object) -> Any:
        return computed("<", self, other)

    def __le__(self, other: object) -> Any:
        return computed("<=", self, other)

    def __gt__(self, other: object) -> Any:
        return computed(">", self, other)

    def __ge__(self, other: object) -> Any:
        return computed(">=", self, other)


class SizesOf(list[Size]):
    """A tensor's shape as Sizes. One that is picked from the end stays counted from the end."""

    def __init__(self, tensor: Value, conditions: Conditions) -> None:
        if tensor.shape is None:
            raise Unavailable
        axes = range(len(tensor.shape.dims))
        super().__init__(Size.of_axis(tensor, axis, conditions) for axis in axes)
        self.tensor = tensor
        self.conditions = conditions

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int) and -len(self) <= index < 0:
            return Size.of_axis(self.tensor, index, self.conditions)
        return super().__getitem__(index)


def computed(operation: str, *operands: Any) -> Any:
    """Arithmetic or a function of _FUNCTIONS. The result is a Size if any operand is one."""
    sizes = [part for part in operands if isinstance(part, Size)]
    if not sizes:
        return _OPERATIONS[operation](*operands)
    if not all(isinstance(part, Size | int | float) for part in operands):
        return NotImplemented
    if (unchanged := _left_unchanged(operation, operands)) is not None:
        return unchanged
    value = None
    if all(size.value is not None for size in sizes):
        value = _OPERATIONS[operation](*map_sizes(operands, Size.now))
    result = Size(operation, operands, value, sizes[0].conditions)
    if result.terms > _MOST_TERMS:
        return _OPERATIONS[operation](*map_sizes(operands, Size.pinned))
    return result


def _left_unchanged(operation: str, operands: tuple[Any, ...]) -> Size | None:
    """The Size in n + 0 or 1 * n, which `sum` and `math.prod` begin with."""
    neutral = {"+": 0, "-": 0, "*": 1}.get(operation)
    if neutral is None:
        return None
    left, right = operands
    if type(right) is int and right == neutral:
        return left  # type: ignore[no-any-return]
    if type(left) is int and left == neutral and operation != "-":
        return right  # type: ignore[no-any-return]
    return None


def _spelled(part: Size | Number, name_of: Callable[[Value], str], binding: int) -> str:
    """An operand, in brackets if it holds together less tightly than `binding`."""
    if isinstance(part, Size):
        text = part.text(name_of)
        is_loose = part.operation in _SIGNS and _BINDING.get(part.operation, 0) < binding
    else:
        text = repr(part)
        is_loose = part < 0 and binding > 2
    return f"({text})" if is_loose else text


def map_sizes(setting: object, change: Callable[[Size], Any]) -> Any:
    """A setting with each Size in it changed, however deep in lists it stands."""
    if isinstance(setting, Size):
        return change(setting)
    if isinstance(setting, list | tuple):
        return tuple([map_sizes(item, change) for item in setting])
    return setting


def sizes_in(setting: object) -> Iterator[Size]:
    if isinstance(setting, Size):
        yield setting
    elif isinstance(setting, list | tuple):
        for item in setting:
            yield from sizes_in(item)


def has_sizes(setting: object) -> bool:
    if isinstance(setting, (list, tuple)):
        return any(map(has_sizes, setting))
    return isinstance(setting, Size)


def value_at(setting: object, shape_of: Callable[[Value], Shape]) -> Any:
    return map_sizes(setting, lambda size: size.at(shape_of))


def present_value(setting: object) -> Any:
    """A setting in plain numbers. One that is being searched for stands as 1."""
    return map_sizes(setting, lambda size: 1 if size.value is None else size.value)


class Computed(NamedTuple):
    """Those of a layer's settings that hold a Size, by key."""

    settings: Mapping[str, Any]

    @classmethod
    def among(cls, settings: Mapping[str, Any]) -> "Computed | None":
        """None if no setting holds a Size."""
        if formulas := {key: value for key, value in settings.items() if has_sizes(value)}:
            return cls(formulas)
        return None

    def tensors(self) -> Iterator[Value]:
        for size in sizes_in(tuple(self.settings.values())):
            yield from size.tensors()

    def layer_at(self, layer: Layer, shape_of: Callable[[Value], Shape]) -> Layer:
        """The layer where the tensors have other shapes.

        Raises LayerError where a setting is then not valid, and Unavailable where the arithmetic
        is beyond symbolic sizes.
        """
        try:
            settings = {key: value_at(setting, shape_of) for key, setting in self.settings.items()}
            examples = {key: _example(setting) for key, setting in settings.items()}
        except (ZeroDivisionError, OverflowError):
            raise _invalid(next(iter(self.settings))) from None
        except TypeError:
            raise Unavailable from None
        # In a shape, 0 and -1 are signs of their own, which no computed size may turn into.
        if any(size.at(shape_of) < 1 for size in sizes_in(self.settings.get("shape"))):
            raise _invalid("shape")
        given = {key: getattr(layer, key) for key in layer.model_fields_set}
        try:
            valid = type(layer).model_validate(given | examples)
        except ValidationError as error:
            raise _invalid(str(error.errors()[0]["loc"][0])) from None
        if symbolic := {key: value for key, value in settings.items() if _is_symbolic(value)}:
            return valid.model_copy(update=symbolic)
        return valid


def _is_symbolic(setting: object) -> bool:
    """True for a symbolic size, and for one of the vast ones with which a search tests a limit."""
    if isinstance(setting, tuple):
        return any(map(_is_symbolic, setting))
    if isinstance(setting, int):
        return setting > MAX_SIZE
    return not isinstance(setting, float | str)


def _example(setting: Any) -> Any:
    """A plain number for each symbolic one, which a key takes if and only if it takes that one."""
    if isinstance(setting, tuple):
        return tuple(map(_example, setting))
    if not _is_symbolic(setting):
        return setting
    for bound in (-2, -1, 0):
        if setting <= bound:
            return bound
    return 1


def _invalid(key: str) -> LayerError:
    message = f"computes a value for {key} that is not valid at this size"
    return LayerError("wrong-value", message, key, "use another input size")
