"""Holding a plan to its limits."""

from collections.abc import Iterator, Mapping

from convplan.diagnostics import Diagnostic
from convplan.planner.graph import Request
from convplan.planner.plan import Plan
from convplan.text import listed
from convplan.units import rounded, rounded_bytes


def limits_of(request: Request) -> Mapping[str, int]:
    return {**request.spec.limits, **request.limits}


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


def check_limits(request: Request, plan: Plan) -> Iterator[Diagnostic]:
    for figure, limit in limits_of(request).items():
        value, from_caller = plan.totals.figure(figure), figure in request.limits
        at = () if from_caller else ("limits", figure)
        if value is None:
            message = f"{figure} has a limit, but this network has no such figure"
            yield Diagnostic("over-limit", message, at, "remove the limit")
        elif value > limit:
            message = (
                f"{figure} is {amount(figure, value)}, over the limit of {amount(figure, limit)}"
            )
            notes = (
                f"that is {value - limit:,} too many"
                + "; the limit comes from --limit" * from_caller,
            )
            yield Diagnostic("over-limit", message, at, _biggest(plan, figure), notes=notes)
