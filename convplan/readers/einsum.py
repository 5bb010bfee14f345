"""An einsum's equation as the frameworks take it, written out as the kind `einsum` needs it."""

from collections.abc import Sequence
from string import ascii_letters

from convplan.layers.products import Equation

_DOTS = "..."


def written_out(equation: str, ranks: Sequence[int]) -> Equation:
    """With its result, and with a letter for each axis that dots stand for.

    There must be a rank for each of its terms.
    """
    left, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        once = [letter for letter in left if letter.isalpha() and left.count(letter) == 1]
        result = _DOTS + "".join(sorted(once))
    terms = left.split(",")
    hidden = [_dotted_axes(term, rank) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(letter for letter in ascii_letters if letter not in equation)
    letters = spare[: max(hidden)]
    inputs = [
        term.replace(_DOTS, letters[len(letters) - count :])
        for term, count in zip(terms, hidden, strict=True)
    ]
    return Equation(inputs, result.replace(_DOTS, letters))


def _dotted_axes(term: str, rank: int) -> int:
    if _DOTS not in term:
        return 0
    return max(rank - len(term.replace(_DOTS, "")), 0)
