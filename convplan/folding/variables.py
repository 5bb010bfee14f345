"""A block's vars: one for each thing that differs between its uses, unless it follows another."""

import keyword
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from convplan.folding.forms import Setting
from convplan.folding.names import UniqueNames, identifier
from convplan.spec.expressions import FUNCTIONS
from convplan.spec.model import WIRING

Column = Sequence[Setting | None]
"""A value for each use of a block. It is None where any would do, as the entry is off."""

_RESERVED = (
    *WIRING, *FUNCTIONS, *keyword.kwlist,
    "shape", "index", "in_channels", "block_channels", "true", "false",
)  # fmt: skip
_WIDTHS = ("filters", "units", "groups", "in_channels", "in_features")
"""The keys whose values are often multiples of each other, and not by chance."""
_MOST_COMPARED = 20
"""Of the earlier vars, for each new value. Comparing with all could take quadratic time."""


class Expression(NamedTuple):
    text: str  # without its ${…}

    def __str__(self) -> str:
        return f"${{{self.text}}}"


Term = Setting | Expression


def spelled(term: Term) -> str:
    """A term inside an expression."""
    return term.text if isinstance(term, Expression) else repr(term)


def operand(term: Term) -> str:
    """A term beside a sign, in brackets unless it is one word."""
    text = spelled(term)
    return f"({text})" if isinstance(term, Expression) and not text.isidentifier() else text


def is_same(a: Term | None, b: Term | None) -> bool:
    """Unlike ==, this tells true from 1."""
    return repr(a) == repr(b)


class Purpose(NamedTuple):
    """What a value is for, from which a var gets its name."""

    name: str  # the best name for it
    entry: str  # the entry that needs it
    key: str  # the layer's key where it ends up


class Variable(NamedTuple):
    name: str
    key: str
    column: Column
    default: Setting
    has_usual_value: bool  # most uses have the default, so they need not state it


class Variables:
    def __init__(self) -> None:
        self.all: list[Variable] = []
        self._names = UniqueNames(_RESERVED)

    def term(self, column: Column, purpose: Purpose) -> Term | None:
        """What to write so that each use gets its value; None where none of them needs any."""
        known = [value for value in column if value is not None]
        if not known:
            return None
        counts = Counter(map(repr, known))
        if len(counts) == 1:
            return known[0]
        if derived := self._derived(column, purpose.key):
            return derived
        name = identifier(purpose.name)
        if name in self._names:
            name = identifier(f"{purpose.entry}_{purpose.name}")
        default = max(known, key=lambda value: counts[repr(value)])
        variable = Variable(
            name=self._names.take(name),
            key=purpose.key,
            column=column,
            default=default,
            has_usual_value=2 * counts[repr(default)] > len(known),
        )
        self.all.append(variable)
        return Expression(variable.name)

    def _derived(self, column: Column, key: str) -> Expression | None:
        """The column as an earlier var, or else as a multiple or a part of one."""
        akin = _WIDTHS if key in _WIDTHS else (key,)
        candidates = [one for one in self.all[-_MOST_COMPARED:] if one.key in akin]
        for variable in candidates:
            pairs = zip(column, variable.column, strict=True)
            if all(value is None or is_same(value, base) for value, base in pairs):
                return Expression(variable.name)
        for variable in candidates if key in _WIDTHS else ():
            pairs = zip(column, variable.column, strict=True)
            needed = [(value, base) for value, base in pairs if value is not None]
            if factor := _factor(needed):
                return Expression(f"{factor} * {variable.name}")
            if factor := _factor([(base, value) for value, base in needed]):
                return Expression(f"{variable.name} // {factor}")
        return None


def _factor(pairs: Sequence[tuple[Setting | None, Setting | None]]) -> int | None:
    """The whole number by which the first of every pair is larger than the second."""
    factors = set()
    for large, small in pairs:
        if not (isinstance(large, int) and isinstance(small, int)) or small < 1 or large % small:
            return None
        factors.add(large // small)
    return factors.pop() if len(factors) == 1 else None
