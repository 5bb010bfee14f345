"""Comparing a network's totals with limits."""

from collections.abc import Mapping

from convplan.planner.expansion import Ceiling, Request
from convplan.planner.plan import TOTAL_OF, Totals


def limits_of(request: Request, totals: Totals | None = None) -> Mapping[str, int]:
    """The spec's limits, the project's and the caller's, which take the others' place.

    With `totals`, only those that hold for a network with these figures.
    """
    own, given = request.spec.limits, request.limits
    ceilings = request.ceilings if totals is None else ceilings_for(totals, request.ceilings)
    ceilings = binding_ceilings(ceilings, own, given)
    return {**own, **{figure: ceiling.amount for figure, ceiling in ceilings.items()}, **given}


def ceilings_for(totals: Totals, ceilings: Mapping[str, Ceiling]) -> Mapping[str, Ceiling]:
    """A project's limit on the receptive field is for the networks that have one."""
    if totals.receptive_field or "receptive_field" in totals.at_least:
        return ceilings
    return {figure: ceiling for figure, ceiling in ceilings.items() if figure != "receptive_field"}


def binding_ceilings(
    ceilings: Mapping[str, Ceiling], own: Mapping[str, int], given: Mapping[str, int]
) -> dict[str, Ceiling]:
    """The project's limits that the caller leaves, and that are stricter than the spec's `own`."""
    return {
        figure: ceiling
        for figure, ceiling in ceilings.items()
        if figure not in given and (figure not in own or ceiling.amount < own[figure])
    }


def is_known(totals: Totals, figure: str) -> bool:
    """Only a figure that is wholly known can be within a limit."""
    if totals.in_doubt or totals.figure(figure) is None:
        return False
    return TOTAL_OF[figure] not in totals.at_least


def broken_limits(totals: Totals, limits: Mapping[str, int]) -> list[str]:
    """The figures that are over their limit, or may be."""
    return [
        figure
        for figure, limit in limits.items()
        if not is_known(totals, figure) or (totals.figure(figure) or 0) > limit
    ]
