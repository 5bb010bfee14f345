"""Holding a plan to its limits."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from convplan.diagnostics import CallError, Diagnostic
from convplan.graph.nodes import Node
from convplan.lint.context import OWN_NAMES, Policy
from convplan.planner.limits import binding_ceilings, broken_limits, ceilings_for
from convplan.planner.plan import TOTAL_OF, Plan
from convplan.spec.model import IDEAL_MEMORY, IN_BYTES
from convplan.targets import DEVICE_FIGURES, TARGETS, Share
from convplan.text import listed
from convplan.units import rounded, rounded_bytes

if TYPE_CHECKING:
    from convplan.lint.training_advice import Resize

Label = Callable[[Node], str]
NEEDS_A_TARGET = f'add --target {TARGETS[0]}, or target = "{TARGETS[0]}" in the spec'


def amount(figure: str, number: int) -> str:
    """A figure exactly, and rounded where that reads better."""
    short = rounded_bytes(number) if figure in IN_BYTES else rounded(number)
    return f"{number:,} ({short})" if number > 9999 else f"{number:,}"


def in_words(shares: Sequence[Share]) -> str:
    return ", ".join(f"{share.name} {rounded_bytes(share.bytes)}" for share in shares)


def ideal_figure_note(dtype: str, target: str | None, limits: Container[str]) -> Diagnostic | None:
    """A limit on memory under int8 is most often meant for a microcontroller."""
    ideal = [figure for figure in IDEAL_MEMORY if figure in limits]
    if not ideal or target or dtype not in ("int8", "uint8"):
        return None
    verb = "is an ideal figure" if len(ideal) == 1 else "are ideal figures"
    message = f"{listed(ideal)} {verb}, not what a device needs"
    help = f"for a microcontroller, limit flash and ram, and {NEEDS_A_TARGET}"
    return Diagnostic("ideal-figure", message, help=help, severity="note")


def _parts(plan: Plan, figure: str) -> list[str]:
    found = plan.footprint
    if found and figure == "ram":
        return [f"at {found.peak_layer} it holds: {in_words(found.ram_shares)}"]
    if found and figure == "flash":
        return [f"it holds: {in_words(found.flash_shares)}"]
    return []


def _biggest(plan: Plan, figure: str, label: Label) -> str:
    if figure == "ram" and plan.footprint:
        return plan.footprint.ram_advice
    if figure == "activation_memory":
        peak = next((label(x.node) for x in plan.layers if x.name == plan.totals.peak_layer), None)
        return f"the peak falls at {peak or 'the input'}; shrink the tensors alive there"
    if figure == "receptive_field":
        return "use smaller kernels, or fewer strides, dilations or layers"
    key = "params" if figure in ("weight_memory", "flash") else figure
    total = getattr(plan.totals, key) or 1
    layers = sorted(plan.layers, key=lambda layer: -getattr(layer, key))[:3]
    shares = [
        f"{label(x.node)} ({getattr(x, key) / total:.0%})"
        for x in layers
        if 100 * getattr(x, key) > total
    ]
    return f"start with the largest: {listed(shares)}" if shares else "use fewer or narrower layers"


def _less_in_training(plan: Plan, limit: int, resize: "Resize | None") -> str:
    if resize is None:
        return "use a smaller batch or input, or --amp"
    from convplan.lint.training_advice import ways_to_fit

    return ways_to_fit(plan, limit, resize)


def check_limits(
    plan: Plan, policy: Policy, label: Label = OWN_NAMES.layer, resize: "Resize | None" = None
) -> Iterator[Diagnostic]:
    """Hold a plan to its spec's own limits and the project's, or to the caller's instead.

    With `resize`, the help tries other sizes.
    """
    own, given = policy.own_limits, policy.limits
    yield from plan.refusals
    binding = binding_ceilings(ceilings_for(plan.totals, policy.ceilings), own, given)
    for figure, ceiling in binding.items():
        for found in _broken(plan, {figure: ceiling.amount}, (), label, resize):
            yield found._replace(location=(), related=(ceiling.place,))
    limits = {figure: limit for figure, limit in {**own, **given}.items() if figure not in binding}
    yield from _broken(plan, limits, given, label, resize)


def _broken(
    plan: Plan,
    limits: Mapping[str, int],
    given: Container[str],
    label: Label,
    resize: "Resize | None",
) -> Iterator[Diagnostic]:
    totals = plan.totals
    if plan.footprint:
        totals = totals._replace(ram_bytes=max(plan.footprint.ram, plan.footprint.starting_ram))
    for figure in broken_limits(totals, limits):
        value, limit = totals.figure(figure), limits[figure]
        from_caller = figure in given
        at = () if from_caller else ("limits", figure)
        if value is None and figure in DEVICE_FIGURES:
            if not plan.refusals:
                message = f"a limit on {figure} needs a target"
                yield Diagnostic("over-limit", message, at, NEEDS_A_TARGET)
            continue
        if value is None and figure not in totals.at_least:
            message = f"{figure} has a limit, but this network has no such figure"
            yield Diagnostic("over-limit", message, at, "remove the limit")
            continue
        value = value or 0
        known = amount(figure, value)
        if TOTAL_OF[figure] in totals.at_least:
            known = f"at least {known}"
        if value <= limit and totals.in_doubt:
            message = f"the script was only partly run, so the limit on {figure} can't be checked"
            yield Diagnostic("over-limit", message, at, "see the warning partly-run")
            continue
        if value <= limit:
            names = [x.name for x in plan.layers if TOTAL_OF[figure] in x.at_least]
            message = f"{figure} is {known}, so its limit can't be checked"
            help = f"convplan has no rule for {listed(names[:3])}"
            yield Diagnostic("over-limit", message, at, help)
            continue
        message = f"{figure} is {known}, over the limit of {amount(figure, limit)}"
        note = f"that is {value - limit:,} too many"
        if from_caller:
            note += "; the limit comes from --limit"
        notes = (note, *_parts(plan, figure))
        if figure == "training_memory":
            help = _less_in_training(plan, limit, resize)
        else:
            help = _biggest(plan, figure, label)
        yield Diagnostic("over-limit", message, at, help, notes=notes)


def need_target(figures: Iterable[str], target: str | None) -> None:
    for figure in figures:
        if figure in DEVICE_FIGURES and not target:
            raise CallError(f"{figure} needs a target; {NEEDS_A_TARGET}")
