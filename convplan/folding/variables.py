"""A block's vars: one for each thing that differs between its uses, unless it follows another."""

import keyword
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from convplan.folding.forms import Setting
from convplan.folding.names import identifier
from convplan.spec.expressions import FUNCTIONS
from convplan.spec.model import WIRING
from convplan.unique_names import UniqueNames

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
    if isinstance(term, Expression) and not text.isidentifier():
        return f"({text})"
    return text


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
    """The vars of one block, which grow as its entries are written."""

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
        """The column by way of an earlier var: as the var itself, if there is such a one."""
        earlier = self.all[-_MOST_COMPARED:]
        formulas = [text for variable in earlier if (text := _formula(column, key, variable))]
        if not formulas:
            return None
        return Expression(next(filter(str.isidentifier, formulas), formulas[0]))


def _formula(column: Column, key: str, variable: Variable) -> str | None:
    """How a column follows from a var, if it does so in a way that is no accident."""
    pairs = [pair for pair in zip(column, variable.column, strict=True) if pair[0] is not None]
    if key == "padding" and variable.key == "kernel":
        if all(_is_half(padding, kernel) for padding, kernel in pairs):
            return f"{variable.name} // 2"
        return None
    are_widths = key in _WIDTHS and variable.key in _WIDTHS
    if (are_widths or key == variable.key) and all(is_same(a, b) for a, b in pairs):
        return variable.name
    if not are_widths:
        return None
    if factor := _factor(pairs):
        return f"{factor} * {variable.name}"
    if factor := _factor([(base, value) for value, base in pairs]):
        return f"{variable.name} // {factor}"
    return None


def _is_half(padding: Setting | None, kernel: Setting | None) -> bool:
    if padding == "valid":
        padding = 0
    return isinstance(kernel, int) and padding == kernel // 2


def _factor(pairs: Sequence[tuple[Setting | None, Setting | None]]) -> int | None:
    """The whole number by which the first of every pair is larger than the second."""
    factors = set()
    for large, small in pairs:
        if not (isinstance(large, int) and isinstance(small, int)) or small < 1 or large % small:
            return None
        factors.add(large // small)
    if len(factors) != 1:
        return None
    return factors.pop()
