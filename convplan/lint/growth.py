"""Limits on how much a figure may grow from one version of a network to the next."""

import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from convplan.diagnostics import CallError, Diagnostic
from convplan.lint.limits import NEEDS_A_TARGET
from convplan.planner.limits import total_of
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


def check_growth(old: Plan | None, new: Plan, limits: Mapping[str, Growth]) -> Iterator[Diagnostic]:
    """`old` is None where it could not be planned. A growth that is not known is not within."""
    for figure, growth in limits.items():
        after = new.totals.figure(figure)
        if after is None:
            if figure in DEVICE_FIGURES and not new.refusals:
                yield Diagnostic(
                    "over-limit", f"a limit on {figure} needs a target", (), NEEDS_A_TARGET
                )
            continue
        before = old.totals.figure(figure) if old else None
        at_least = (*old.totals.at_least, *new.totals.at_least) if old else ()
        if before is None or total_of(figure) in at_least:
            message = f"the growth of {figure} is not known, so its limit can't be checked"
            yield Diagnostic("over-limit", message)
            continue
        if after - before > before * growth.share + growth.amount:
            change = f" ({(after - before) / before:+.2%})" if before else ""
            message = (
                f"{figure} grew from {before:,} to {after:,}{change}, "
                f"over the limit of {growth.written}"
            )
            yield Diagnostic("over-limit", message)
