"""Figures that an opaque layer leaves incomplete, in the words that every report uses."""

from collections.abc import Callable

from convplan.geometry import Dims
from convplan.planner.plan import Plan, Totals
from convplan.text import count, dims

UNKNOWN = "unknown"


def at_least(known: int, show: Callable[[int], str] = "{:,}".format) -> str:
    """An incomplete figure. Where none of it is known, a 0 would pass for a result."""
    return f"at least {show(int(known))}" if known else UNKNOWN


def total_text(totals: Totals, figure: str, show: Callable[[int], str] = "{:,}".format) -> str:
    """One of the totals, marked where it is incomplete."""
    known = int(getattr(totals, figure))
    if figure in totals.at_least:
        return at_least(known, show)
    return show(known)


def field_text(totals: Totals, show: Callable[[Dims], str] = dims) -> str:
    """The receptive field, marked where it is incomplete. It is empty where there is none."""
    if "receptive_field" not in totals.at_least:
        return show(totals.receptive_field or ())
    if totals.receptive_field is None:
        return UNKNOWN
    return f"at least {show(totals.receptive_field)}"


def why_incomplete(plan: Plan, figure: str) -> str:
    """Which layers a total leaves out; nothing where it is complete."""
    if figure not in plan.totals.at_least:
        return ""
    names = [layer.name for layer in plan.layers if figure in layer.at_least]
    if len(names) == 1:
        return f"without the opaque layer {names[0]}"
    return f"without {count(len(names), 'opaque layer')}"
