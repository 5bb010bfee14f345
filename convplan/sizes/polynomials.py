"""Sizes that mix the searched axis with the others, such as the length H·W + 1 of a sequence.

While one axis is searched, each later axis is an open size. A check that concerns open sizes alone
is passed, since that axis's own search will decide it. A check that concerns both is settled where
it falls apart into a question about each. Anything else raises Unprovable.
"""

import math
from collections.abc import Hashable, Iterable
from itertools import chain
from typing import Any, NamedTuple, NoReturn

from convplan.sizes.stairs import NeedsSplit, SizeRun, Stairs, Unprovable

_MOST_TERMS = 200


class Floor(NamedTuple):
    """⌊(k + offset) / width⌋ along the searched axis. It is 0 at the start of the run."""

    run: SizeRun
    width: int
    offset: int


class OpenAxes:
    """The axes that one pass leaves open, and what the pass has taken for granted about them."""

    def __init__(self, count: int) -> None:
        self.derived: dict[int, Open] = {}
        self.demands: set[Hashable] = set()
        """The checks that were left for those axes to decide."""
        self.sizes: list[Any] = [
            Polynomial({(Open(self, name=axis, least=1),): 1}) for axis in range(count)
        ]


class Open:
    """A whole number that follows from the open axes alone. Equal ones are the same object."""

    __slots__ = ("axes", "least", "name")

    def __init__(self, axes: OpenAxes, name: int, least: int | None) -> None:
        self.axes = axes
        self.name = name  # a hash of how it is computed, which is the same in every pass
        self.least = least  # None where no bound is known


Variable = Floor | Open
Monomial = tuple[Variable, ...]
Terms = dict[Monomial, int]
"""The coefficient of each product of variables, unless it is 0. The constant stands at ()."""


def _terms(size: object) -> Terms | None:
    if isinstance(size, Polynomial):
        return size.terms
    if isinstance(size, Stairs):
        floor = Floor(size.run, size.width, size.offset)
        terms: Terms = {(floor,): size.height}
        if size.base:
            terms[()] = size.base
        return terms
    if isinstance(size, int):
        return {(): size} if size else {}
    return None


def _size(terms: Terms) -> Any:
    """The plainest kind of size that has these terms."""
    constant = terms.get((), 0)
    varying = [monomial for monomial in terms if monomial]
    if not varying:
        return constant
    first = varying[0]
    if len(varying) == 1 and len(first) == 1 and isinstance(floor := first[0], Floor):
        return Stairs(floor.run, terms[first], constant, width=floor.width, offset=floor.offset)
    if len(varying) > _MOST_TERMS:
        raise Unprovable
    return Polynomial(terms)


def _sum(first: Terms, second: Terms, sign: int = 1) -> Terms:
    total = dict(first)
    for monomial, coefficient in second.items():
        total[monomial] = total.get(monomial, 0) + sign * coefficient
        if not total[monomial]:
            del total[monomial]
    return total


def _order(variable: Variable) -> tuple[int, int, int]:
    if isinstance(variable, Floor):
        return 0, variable.width, variable.offset
    return 1, variable.name, 0


def _product(first: Terms, second: Terms) -> Terms:
    total: Terms = {}
    for left, a in first.items():
        for right, b in second.items():
            monomial = left + right
            if left and right:
                monomial = tuple(sorted(monomial, key=_order))
            total[monomial] = total.get(monomial, 0) + a * b
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def _split_or_give_up(monomials: Iterable[Monomial]) -> NoReturn:
    """Floors of different widths may turn out alike once each takes every so-many-th size."""
    variables = chain.from_iterable(monomials)
    width = math.lcm(*(variable.width for variable in variables if isinstance(variable, Floor)))
    if width > 1:
        raise NeedsSplit(width)
    raise Unprovable


def _is_open(terms: Terms) -> bool:
    """True if the searched axis has no part in it."""
    return not any(monomial and isinstance(monomial[0], Floor) for monomial in terms)


def _axes(terms: Terms) -> OpenAxes:
    variables = chain.from_iterable(terms)
    return next(variable.axes for variable in variables if isinstance(variable, Open))


def _spelled(terms: Terms) -> Hashable:
    """An open size in a form that can be compared between passes."""
    return frozenset(
        # As text, since -1 and -2 have the same hash.
        (*(variable.name for variable in monomial if isinstance(variable, Open)), str(coefficient))
        for monomial, coefficient in terms.items()
    )


def _spelled_operand(operand: object) -> Hashable:
    if isinstance(operand, Polynomial):
        return _spelled(operand.terms)
    return repr(operand)


def _derived(operation: str, *operands: object, least: int | None = None) -> "Polynomial":
    """A new open size for arithmetic on open sizes that gives no polynomial."""
    if not all(_is_open(_terms(operand) or {}) for operand in operands):
        raise Unprovable
    axes = next(_axes(x.terms) for x in operands if isinstance(x, Polynomial))
    name = hash((operation, *map(_spelled_operand, operands)))
    return Polynomial({(axes.derived.setdefault(name, Open(axes, name, least)),): 1})


def _leave_to_open_axes(relation: str, terms: Terms) -> None:
    common = math.gcd(*terms.values())
    lowest_terms = {monomial: coefficient // common for monomial, coefficient in terms.items()}
    _axes(terms).demands.add((relation, _spelled(lowest_terms)))


def _least(terms: Terms) -> int | None:
    """The least value at any size, where it plainly grows with every variable."""
    shifted: Terms = {}
    for monomial, coefficient in terms.items():
        part: Terms = {(): coefficient}
        for variable in monomial:
            start = 0 if isinstance(variable, Floor) else variable.least
            if start is None:
                return None
            part = _product(part, {(variable,): 1, (): start})
        shifted = _sum(shifted, part)
    if any(coefficient < 0 for monomial, coefficient in shifted.items() if monomial):
        return None
    return shifted.get((), 0)


def _is_at_least(terms: Terms, bound: int) -> bool:
    least = _least(terms)
    return least is not None and least >= bound


def _negated(terms: Terms) -> Terms:
    return _sum({}, terms, sign=-1)


class _Factored(NamedTuple):
    """searched × open + rest."""

    searched: Terms
    open: Terms
    rest: int


def _factored(terms: Terms) -> _Factored:
    """Take the searched axis out of a mixed size, or raise NeedsSplit or Unprovable."""
    by_open_part: dict[Monomial, Terms] = {}
    for monomial, coefficient in terms.items():
        floors = tuple(variable for variable in monomial if isinstance(variable, Floor))
        by_open_part.setdefault(monomial[len(floors) :], {})[floors] = coefficient
    alone = by_open_part.pop((), {})
    parts = list(by_open_part.values())
    lead = max(parts[0], key=len) if parts else ()
    if lead:
        common = math.gcd(*parts[0].values())
        if parts[0][lead] < 0:
            common = -common
        unit = {monomial: coefficient // common for monomial, coefficient in parts[0].items()}
        multiples = [part.get(lead, 0) // unit[lead] for part in (*parts, alone)]
        *rests, rest = (
            _sum(part, unit, sign=-multiple)
            for part, multiple in zip((*parts, alone), multiples, strict=True)
        )
        if not any(rests) and rest.keys() <= {()}:
            scale = math.gcd(*multiples)
            pairs = zip((*by_open_part, ()), multiples, strict=True)
            return _Factored(
                searched=_product(unit, {(): scale}),
                open={monomial: multiple // scale for monomial, multiple in pairs if multiple},
                rest=rest.get((), 0),
            )
    _split_or_give_up(terms)


def _is_zero(terms: Terms) -> bool:
    difference = _size(terms)
    if not isinstance(difference, Polynomial):
        return bool(difference == 0)
    if _is_at_least(terms, 1) or _is_at_least(_negated(terms), 1):
        return False
    if _is_open(terms):
        _leave_to_open_axes("==", terms)
        return terms.get((), 0) % math.gcd(*(c for monomial, c in terms.items() if monomial)) == 0
    searched, open_part, rest = _factored(terms)
    relation = "==" if rest == 0 else f"tied to {rest}"
    _leave_to_open_axes(relation, open_part)
    factor = _size(searched)
    if isinstance(factor, Stairs) and factor == 0:
        return rest == 0
    if not isinstance(factor, Stairs) and not _is_at_least(searched, 1):
        raise Unprovable
    if rest == 0:
        return True
    if not isinstance(factor, Stairs):
        raise Unprovable
    # The open part must make up the rest, which ties the axes to each other.
    if divides := factor.divides(abs(rest)):
        factor.run.ties.append(factor.base)
    return divides


def _is_negative(terms: Terms) -> bool:
    difference = _size(terms)
    if not isinstance(difference, Polynomial):
        return bool(difference < 0)
    if _is_at_least(terms, 0):
        return False
    if _is_at_least(_negated(terms), 1):
        return True
    if not _is_open(terms):
        searched, terms, rest = _factored(terms)
        if rest or not _is_at_least(searched, 1):
            raise Unprovable
    _leave_to_open_axes(">=", terms)
    return False


def exact_quotient(dividend: object, divisor: object) -> Any:
    """The size that gives `dividend` when multiplied by `divisor`, as far as a proof needs it."""
    top, bottom = _terms(dividend), _terms(divisor)
    if top is None or not bottom:
        raise Unprovable
    quotient = _divided(top, bottom)
    if quotient is not None:
        return _size(quotient)
    if _is_open(top) and _is_open(bottom):
        return _derived("//", dividend, divisor)
    _split_or_give_up([*top, *bottom])


def _divided(top: Terms, bottom: Terms) -> Terms | None:
    """Long division, where it leaves nothing over."""

    def degree(monomial: Monomial) -> tuple[int, list[tuple[int, int, int]]]:
        return len(monomial), [_order(variable) for variable in reversed(monomial)]

    lead = max(bottom, key=degree)
    quotient: Terms = {}
    while top:
        highest = max(top, key=degree)
        variables = list(highest)
        for variable in lead:
            if variable not in variables:
                return None
            variables.remove(variable)
        if top[highest] % bottom[lead]:
            return None
        term = {tuple(variables): top[highest] // bottom[lead]}
        quotient = _sum(quotient, term)
        top = _sum(top, _product(term, bottom), sign=-1)
    return quotient


def multiplied(first: object, second: object) -> Any:
    left, right = _terms(first), _terms(second)
    if left is None or right is None:
        return _derived("*", first, second)
    return _size(_product(left, right))


class Polynomial:
    """A sum of products of the searched axis's floors and of open sizes."""

    __slots__ = ("terms",)

    def __init__(self, terms: Terms) -> None:
        self.terms = terms

    def __format__(self, spec: str) -> str:
        return "?"

    def __str__(self) -> str:
        return "?"

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __add__(self, other: object) -> Any:
        terms = _terms(other)
        if terms is None:
            return _derived("+", self, other)
        return _size(_sum(self.terms, terms))

    __radd__ = __add__

    def __neg__(self) -> "Polynomial":
        return Polynomial(_negated(self.terms))

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: object) -> Any:
        return -self + other

    def __mul__(self, other: object) -> Any:
        return multiplied(self, other)

    __rmul__ = __mul__

    def __floordiv__(self, divisor: object) -> Any:
        if not isinstance(divisor, int) or divisor < 1:
            return exact_quotient(self, divisor)
        whole = {m: c // divisor for m, c in self.terms.items() if c // divisor}
        left = {m: c % divisor for m, c in self.terms.items() if c % divisor}
        if left.keys() <= {()}:
            return _size(whole)
        if not _is_open(left):
            return exact_quotient(self, divisor)
        least = _least(left)
        if least is not None:
            least //= divisor
        return _size(whole) + _derived("//", Polynomial(left), divisor, least=least)

    def __rfloordiv__(self, dividend: object) -> Any:
        return exact_quotient(dividend, self)

    def __mod__(self, divisor: Any) -> Any:
        return self - self // divisor * divisor

    def __rmod__(self, dividend: Any) -> Any:
        return dividend - dividend // self * self

    def __truediv__(self, divisor: object) -> "Polynomial":
        return _derived("/", self, divisor)

    def __floor__(self) -> "Polynomial":
        return _derived("floor", self)

    def __ceil__(self) -> "Polynomial":
        return _derived("ceil", self)

    def smaller(self, other: Any) -> Any:
        difference = self._minus(other)
        if _is_at_least(difference, 0):
            return other
        if _is_at_least(_negated(difference), 0):
            return self
        own_least, other_least = _least(self.terms), _least(_terms(other) or {})
        least = None
        if own_least is not None and other_least is not None:
            least = min(own_least, other_least)
        return _derived("min", self, other, least=least)

    def _minus(self, other: object) -> Terms:
        terms = _terms(other)
        if terms is None:
            raise Unprovable
        return _sum(self.terms, terms, sign=-1)

    def __eq__(self, other: object) -> bool:
        return _terms(other) is not None and _is_zero(self._minus(other))

    def __lt__(self, other: object) -> bool:
        is_less = _is_negative(self._minus(other))
        if not is_less and isinstance(other, int) and other == 1:
            self._note_not_empty()
        return is_less

    def __le__(self, other: Any) -> bool:
        return _is_negative(self._minus(other + 1))

    def __gt__(self, other: object) -> bool:
        return _is_negative(_negated(self._minus(other)))

    def __ge__(self, other: Any) -> bool:
        return _is_negative(_negated(self._minus(other - 1)))

    def _note_not_empty(self) -> None:
        """`size < 1` is how the kinds refuse an empty axis, so from here on it is at least 1."""
        varying = [monomial for monomial in self.terms if monomial]
        if len(varying) != 1 or len(varying[0]) != 1:
            return
        (variable,) = varying[0]
        slope = self.terms[(variable,)]
        if isinstance(variable, Open) and slope > 0:
            least = -((self.terms.get((), 0) - 1) // slope)
            if variable.least is None or variable.least < least:
                variable.least = least
