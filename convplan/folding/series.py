"""Expressions of `index` for a value that changes from one copy of a repeat to the next."""

from collections.abc import Callable, Sequence

from convplan.folding.forms import Setting
from convplan.folding.variables import (
    Column,
    Expression,
    Purpose,
    Term,
    Variables,
    is_same,
    operand,
    spelled,
)

Series = list[Setting]
"""A value for each copy of a repeat, in one use of the block that has the repeat."""

_LONGEST_PERIOD = 32


def series_term(uses: Sequence[Column], variables: Variables, purpose: Purpose) -> Term | None:
    """The plainest term that gives each copy its value, in every use. A use may have no copies."""
    filled = [_filled(values) for values in uses]
    present = [series for series in filled if series]

    def term(pick: Callable[[Series], Setting | None], name: str = purpose.name) -> Term:
        column = [pick(series) if series else None for series in filled]
        found = variables.term(column, purpose._replace(name=name))
        assert found is not None, "each pattern is chosen only where some use shows all of it"
        return found

    if not present:
        return None
    if all(map(_is_constant, present)):
        return term(_first)
    if all(_is_constant(series[1:]) for series in present):
        first = term(_first)
        later = term(_second, f"later_{purpose.name}")
        return _first_and_later(first, later)
    if all(map(_doubles, present)):
        first = term(_first)
        if first == 1:
            return Expression("2 ** index")
        return Expression(f"{operand(first)} * 2 ** index")
    if all(map(_grows_evenly, present)):
        first = term(_first)
        step = term(_step, f"{purpose.name}_step")
        return Expression(f"{spelled(first)} + {operand(step)} * index")
    if period := _period(present):
        cycle = term(lambda series: series[:period])
        return Expression(f"{spelled(cycle)}[index % {period}]")
    return Expression(f"{spelled(term(list))}[index]")


def _filled(values: Column) -> Series:
    """The values, with a neighbour's wherever any would do."""
    latest = next((value for value in values if value is not None), None)
    if latest is None:
        return []
    series = []
    for value in values:
        if value is not None:
            latest = value
        series.append(latest)
    return series


def _first(series: Series) -> Setting:
    return series[0]


def _second(series: Series) -> Setting | None:
    return series[1] if len(series) > 1 else None


def _first_and_later(first: Term, later: Term) -> Expression:
    if first is True and later is False:
        return Expression("index == 0")
    if first is False and later is True:
        return Expression("index > 0")
    if later is False:
        return Expression(f"index == 0 and {operand(first)}")
    return Expression(f"{spelled(first)} if index == 0 else {spelled(later)}")


def _period(uses: Sequence[Series]) -> int:
    """After how many copies the values come round again in every use; 0 if they never do."""
    for period in range(2, min(max(map(len, uses)) // 2, _LONGEST_PERIOD) + 1):
        if all(is_same(series[period:], series[:-period]) for series in uses):
            return period
    return 0


def _is_constant(series: Series) -> bool:
    return len(set(map(repr, series))) <= 1


def _whole_numbers(series: Series) -> list[int]:
    """The series if it has only whole numbers, and else nothing."""
    numbers = [value for value in series if type(value) is int]
    if len(numbers) < len(series):
        return []
    return numbers


def _doubles(series: Series) -> bool:
    numbers = _whole_numbers(series)
    return bool(numbers) and numbers[1:] == [2 * number for number in numbers[:-1]]


def _step(series: Series) -> int | None:
    numbers = _whole_numbers(series)
    if len(numbers) < 2:
        return None
    return numbers[1] - numbers[0]


def _grows_evenly(series: Series) -> bool:
    numbers, step = _whole_numbers(series), _step(series) or 0
    return bool(numbers) and numbers[1:] == [number + step for number in numbers[:-1]]
