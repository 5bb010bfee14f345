"""Holding a plan to its limits."""

from collections.abc import Container, Iterator, Mapping

from convplan.diagnostics import Diagnostic
from convplan.planner.expansion import Ceiling
from convplan.planner.limits import binding_ceilings, broken_limits, total_of
from convplan.planner.plan import Plan
from convplan.text import listed
from convplan.units import rounded, rounded_bytes


def amount(figure: str, number: int) -> str:
    """A figure exactly, and rounded where that reads better."""
    short = rounded_bytes(number) if figure.endswith("memory") else rounded(number)
    return f"{number:,} ({short})" if number > 9999 else f"{number:,}"


def _biggest(plan: Plan, figure: str) -> str:
    if figure == "activation_memory":
        return f"the peak falls at {plan.totals.peak_layer}; shrink the tensors alive there"
    if figure == "receptive_field":
        return "use smaller kernels, or fewer strides, dilations or layers"
    key = "params" if figure == "weight_memory" else figure
    total = getattr(plan.totals, key) or 1
    layers = sorted(plan.layers, key=lambda layer: -getattr(layer, key))[:3]
    shares = [
        f"{x.name} ({getattr(x, key) / total:.0%})" for x in layers if 100 * getattr(x, key) > total
    ]
    return f"start with the largest: {listed(shares)}" if shares else "use fewer or narrower layers"


def check_limits(
    plan: Plan,
    own: Mapping[str, int],
    given: Mapping[str, int],
    ceilings: Mapping[str, Ceiling] = {},
) -> Iterator[Diagnostic]:
    """Hold a plan to its spec's `own` limits and the project's, or to those `given` instead."""
    binding = {
        figure: ceiling
        for figure, ceiling in binding_ceilings(ceilings, own, given).items()
        if plan.totals.figure(figure) is not None  # a project's limit is for those that have it
    }
    for figure, ceiling in binding.items():
        for found in _broken(plan, {figure: ceiling.amount}, given=()):
            yield found._replace(location=(), related=(ceiling.place,))
    limits = {figure: limit for figure, limit in {**own, **given}.items() if figure not in binding}
    yield from _broken(plan, limits, given)


def _broken(plan: Plan, limits: Mapping[str, int], given: Container[str]) -> Iterator[Diagnostic]:
    for figure in broken_limits(plan.totals, limits):
        value, limit = plan.totals.figure(figure), limits[figure]
        from_caller = figure in given
        at = () if from_caller else ("limits", figure)
        if value is None:
            message = f"{figure} has a limit, but this network has no such figure"
            yield Diagnostic("over-limit", message, at, "remove the limit")
            continue
        if value <= limit:
            names = [layer.name for layer in plan.layers if total_of(figure) in layer.at_least]
            unknown = listed(names[:3])
            message = f"{figure} is at least {amount(figure, value)}, so its limit can't be checked"
            yield Diagnostic("over-limit", message, at, f"convplan has no rule for {unknown}")
            continue
        message = f"{figure} is {amount(figure, value)}, over the limit of {amount(figure, limit)}"
        note = f"that is {value - limit:,} too many"
        if from_caller:
            note += "; the limit comes from --limit"
        yield Diagnostic("over-limit", message, at, _biggest(plan, figure), notes=(note,))
