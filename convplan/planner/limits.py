"""Comparing a network's totals with limits."""

from collections.abc import Mapping

from convplan.planner.graph import Request
from convplan.planner.plan import Totals


def limits_of(request: Request) -> Mapping[str, int]:
    """The spec's limits and the caller's, which take their place."""
    return {**request.spec.limits, **request.limits}


def broken_limits(totals: Totals, limits: Mapping[str, int]) -> list[str]:
    """The figures that are over their limit. One that the network lacks can't be within it."""
    broken = []
    for figure, limit in limits.items():
        value = totals.figure(figure)
        if value is None or value > limit:
            broken.append(figure)
    return broken
