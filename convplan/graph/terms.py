"""Just enough algebra to see that two sizes are always equal, or that one never changes.

A Term is a whole number times a product of unknowns, plus a whole number. Whatever does not have
that form becomes a new unknown, the same one each time. So equal forms are equal at every input,
while different forms may be equal too.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

Number = int | float
_MOST_FACTORS = 32


class Unknowns:
    """The unknowns of one graph, each with the least and the most that it can be."""

    def __init__(self) -> None:
        self.numbers: dict[Hashable, int] = {}
        self.bounds: list[tuple[float, float]] = []
        self.compared: dict[Hashable, set[Hashable]] = {}
        """For a form, those that a shape rule has tested it against."""

    def new(
        self, definition: Hashable, value: Number, least: float = -math.inf, most: float = math.inf
    ) -> "Term":
        if definition not in self.numbers:
            self.numbers[definition] = len(self.bounds)
            self.bounds.append((least, most))
        return Term(self, value, 1, (self.numbers[definition],), 0)

    def axis(self, size: Any, may_stretch: bool) -> Any:
        """A layer's result as the size of an axis: a product of unknowns that are at least 1."""
        if not isinstance(size, Term):
            return size
        if may_stretch and (rivals := self.compared.get(size.form)):
            return self.new(frozenset({size.form, *rivals}), size.value, least=1)
        is_product = not size.offset and size.times >= 1 and size.bounds[0] >= 1
        if not is_product or len(size.factors) > _MOST_FACTORS:
            return self.new(("axis", size.form), size.value, least=1)
        return size


class Term:
    """times × the product of `factors` + offset. It compares as the `value` that it has now."""

    __slots__ = ("factors", "offset", "times", "unknowns", "value")

    def __init__(
        self, unknowns: Unknowns, value: Number, times: int, factors: tuple[int, ...], offset: int
    ) -> None:
        self.unknowns = unknowns
        self.value = value
        self.times = times
        self.factors = factors
        self.offset = offset

    @property
    def form(self) -> Hashable:
        return self.times, self.factors, self.offset

    @property
    def bounds(self) -> tuple[float, float]:
        ranges = [self.unknowns.bounds[factor] for factor in self.factors]
        if any(least < 0 for least, _ in ranges):
            return -math.inf, math.inf
        least, most = math.prod(r[0] for r in ranges), math.prod(max(r[1], 1) for r in ranges)
        ends = [self.times * least + self.offset, self.times * most + self.offset]
        return min(ends), max(ends)

    def _like(self, value: Number, times: int, factors: tuple[int, ...], offset: int) -> Any:
        if not times or not factors:
            return times + offset
        return Term(self.unknowns, value, times, factors, offset)

    def _unknown(self, function: Callable[..., Any], *operands: Any, **bounds: float) -> "Term":
        value = function(*map(_value_of, operands))
        return self.unknowns.new((function, *map(form_of, operands)), value, **bounds)

    def _is_whole(self, other: Any) -> bool:
        return isinstance(self.value, int) and isinstance(_value_of(other), int)

    def __add__(self, other: Any) -> Any:
        value = self.value + _value_of(other)
        if self._is_whole(other) and isinstance(other, int):
            return self._like(value, self.times, self.factors, self.offset + other)
        if self._is_whole(other) and other.factors == self.factors:
            times, offset = self.times + other.times, self.offset + other.offset
            return self._like(value, times, self.factors, offset)
        least = self.bounds[0] + _bounds_of(other)[0]
        return self._unknown(operator.add, self, other, least=least)

    def __mul__(self, other: Any) -> Any:
        value = self.value * _value_of(other)
        if self._is_whole(other) and isinstance(other, int):
            return self._like(value, self.times * other, self.factors, self.offset * other)
        if self._is_whole(other) and not self.offset and not other.offset:
            factors = tuple(sorted(self.factors + other.factors))
            return self._like(value, self.times * other.times, factors, 0)
        return self._unknown(operator.mul, self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def _exactly_divided(self, other: Any) -> Any:
        """The quotient, where nothing is ever left over. Else None."""
        if not self._is_whole(other):
            return None
        value = self.value // _value_of(other)
        if isinstance(other, int):
            if self.times % other or self.offset % other:
                return None
            return self._like(value, self.times // other, self.factors, self.offset // other)
        own, theirs = Counter(self.factors), Counter(other.factors)
        if self.offset or other.offset or self.times % other.times or not theirs <= own:
            return None
        factors = tuple(sorted((own - theirs).elements()))
        return self._like(value, self.times // other.times, factors, 0)

    def __floordiv__(self, other: Any) -> Any:
        if (quotient := self._exactly_divided(other)) is not None:
            return quotient
        if self.bounds[0] >= 0 and _bounds_of(other)[0] > 0:
            return self._unknown(operator.floordiv, self, other, least=0)
        return self._unknown(operator.floordiv, self, other)

    def __mod__(self, other: Any) -> Any:
        if self._exactly_divided(other) is not None:
            return 0
        if self._is_whole(other) and isinstance(other, int) and other > 0:
            return self._unknown(operator.mod, self, other, least=0, most=other - 1)
        return self._unknown(operator.mod, self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return self._unknown(operator.floordiv, other, self)

    def __rmod__(self, other: Any) -> Any:
        return self._unknown(operator.mod, other, self)

    def __truediv__(self, other: Any) -> Any:
        return self._unknown(operator.truediv, self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return self._unknown(operator.truediv, other, self)

    def __pow__(self, other: Any) -> Any:
        return self._unknown(operator.pow, self, other)

    def __rpow__(self, other: Any) -> Any:
        return self._unknown(operator.pow, other, self)

    def __abs__(self) -> Any:
        return self._unknown(abs, self, least=0)

    def __floor__(self) -> Any:
        return self._unknown(math.floor, self)

    def __ceil__(self) -> Any:
        return self._unknown(math.ceil, self)

    def __round__(self) -> Any:
        return self._unknown(round, self)

    def smaller(self, other: Any) -> Any:
        if is_certain("<=", self, other):
            return self
        if is_certain(">=", self, other):
            return other
        return self._unknown(min, self, other)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Term) and other.form != self.form:
            self.unknowns.compared.setdefault(self.form, set()).add(other.form)
            self.unknowns.compared.setdefault(other.form, set()).add(self.form)
        elif isinstance(other, int) and other > 1:
            self.unknowns.compared.setdefault(self.form, set()).add(other)
        return bool(self.value == _value_of(other))

    def __hash__(self) -> int:
        return hash(self.form)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __lt__(self, other: Any) -> bool:
        return bool(self.value < _value_of(other))

    def __le__(self, other: Any) -> bool:
        return bool(self.value <= _value_of(other))

    def __gt__(self, other: Any) -> bool:
        return bool(self.value > _value_of(other))

    def __ge__(self, other: Any) -> bool:
        return bool(self.value >= _value_of(other))


def _value_of(size: Any) -> Any:
    return size.value if isinstance(size, Term) else size


def _bounds_of(size: Term | Number) -> tuple[float, float]:
    return size.bounds if isinstance(size, Term) else (size, size)


def form_of(size: Term | Number) -> Hashable:
    return size.form if isinstance(size, Term) else size


def is_certain(comparison: str, left: Any, right: Any) -> bool:
    """Whether a comparison holds at every input."""
    if form_of(left) == form_of(right):
        return comparison in ("==", "<=", ">=")
    least, most = _bounds_of(left - right)
    return {
        "==": least == most == 0,
        "!=": least > 0 or most < 0,
        "<": most < 0,
        "<=": most <= 0,
        ">": least > 0,
        ">=": least >= 0,
    }[comparison]
