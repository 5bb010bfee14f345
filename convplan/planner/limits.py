"""Comparing a network's totals with limits."""

from collections.abc import Mapping

from convplan.planner.expansion import Request
from convplan.planner.plan import Totals


def limits_of(request: Request) -> Mapping[str, int]:
    """The spec's limits and the caller's, which take their place."""
    return {**request.spec.limits, **request.limits}


def total_of(figure: str) -> str:
    """What `at_least` calls the figure that a limit names."""
    return "weight_bytes" if figure == "weight_memory" else figure


def broken_limits(totals: Totals, limits: Mapping[str, int]) -> list[str]:
    """The figures that are over their limit. One that is not wholly known is not within it."""
    broken = []
    for figure, limit in limits.items():
        value = totals.figure(figure)
        if value is None or value > limit or total_of(figure) in totals.at_least:
            broken.append(figure)
    return broken
