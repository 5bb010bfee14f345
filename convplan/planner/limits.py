"""Comparing a network's totals with limits."""

from collections.abc import Mapping

from convplan.planner.expansion import Ceiling, Request
from convplan.planner.plan import Totals


def limits_of(request: Request) -> Mapping[str, int]:
    """The spec's limits and the caller's, which take their place."""
    own, given = request.spec.limits, request.limits
    ceilings = binding_ceilings(request.ceilings, own, given)
    return {**own, **{figure: ceiling.amount for figure, ceiling in ceilings.items()}, **given}


def binding_ceilings(
    ceilings: Mapping[str, Ceiling], own: Mapping[str, int], given: Mapping[str, int]
) -> dict[str, Ceiling]:
    """The project's limits that the caller leaves, and that are stricter than the spec's `own`."""
    return {
        figure: ceiling
        for figure, ceiling in ceilings.items()
        if figure not in given and (figure not in own or ceiling.amount < own[figure])
    }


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
