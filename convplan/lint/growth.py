"""Limits on how much a figure may grow from one version of a network to the next."""

import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from convplan.diagnostics import CallError, Diagnostic
from convplan.lint.limits import NEEDS_A_TARGET
from convplan.planner.limits import is_known
from convplan.planner.plan import Plan
from convplan.spec.arguments import parse_limit
from convplan.targets import DEVICE_FIGURES

_PERCENT = re.compile(r"\+\s*(\d{1,9}(?:\.\d{1,9})?|\.\d{1,9})\s*%")


class Growth(NamedTuple):
    """How much a figure may grow: by a share of its old value, or by an amount."""

    written: str
    share: Fraction = Fraction(0)
    amount: int = 0


def is_growth(limit: object) -> bool:
    return isinstance(limit, str) and (limit.strip().startswith("+") or "%" in limit)


def parse_growth(figure: str, limit: str) -> Growth:
    """Read `+5%` or `+10k`."""
    written = limit.strip()
    if percent := _PERCENT.fullmatch(written):
        return Growth(written=written, share=Fraction(percent[1]) / 100)
    if "%" in written:
        raise CallError(f'write the growth of {figure} as in +5% or +10k, not "{written}"')
    return Growth(written=written, amount=parse_limit(figure, written.removeprefix("+"))[1])


def _lacks(plan: Plan, figure: str) -> bool:
    """True for the receptive field of a network that has none, such as one of dense layers."""
    totals = plan.totals
    return figure == "receptive_field" and not (totals.receptive_field or figure in totals.at_least)


def check_growth(old: Plan | None, new: Plan, limits: Mapping[str, Growth]) -> Iterator[Diagnostic]:
    """`old` is None where it could not be planned. A growth that is not known is not within."""
    for figure, growth in limits.items():
        if figure in DEVICE_FIGURES and not new.graph.target:
            message = f"a limit on {figure} needs a target"
            yield Diagnostic("over-limit", message, (), NEEDS_A_TARGET)
            continue
        if old and _lacks(old, figure) and _lacks(new, figure):
            continue
        if old is None or not (is_known(old.totals, figure) and is_known(new.totals, figure)):
            message = f"the growth of {figure} is not known, so its limit can't be checked"
            yield Diagnostic("over-limit", message)
            continue
        before, after = old.totals.figure(figure) or 0, new.totals.figure(figure) or 0
        if after - before > before * growth.share + growth.amount:
            change = f" ({(after - before) / before:+.2%})" if before else ""
            message = (
                f"{figure} grew from {before:,} to {after:,}{change}, "
                f"over the limit of {growth.written}"
            )
            yield Diagnostic("over-limit", message)
