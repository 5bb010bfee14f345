"""Seeing a network: as a picture, as a page, and beside another."""

import os
from collections.abc import Sequence
from typing import Unpack

from convplan.api.planning import Checked, check_network, check_one
from convplan.diagnostics import CallError, SpecError
from convplan.network.opening import (
    Network,
    SpecLike,
    names_python,
    open_network,
)
from convplan.network.options import (
    Choices,
    Options,
    argument,
    optional_argument,
)
from convplan.planner.plan import Plan
from convplan.report.columns import choose_columns
from convplan.report.diagram.figure import MAX_WIDTH, WIDTH, render_svg
from convplan.report.diagram.graphs import render_dot, render_mermaid
from convplan.report.diff.changes import compare
from convplan.report.diff.result import Diff
from convplan.report.page.document import render_page
from convplan.text import suggest
from convplan.values import Count, Natural

_GRAPHS = {"mermaid": render_mermaid, "dot": render_dot}


def _as_far_as_it_goes(checked: Checked) -> Plan:
    if checked.plan is None:
        raise SpecError(checked.diagnostics)
    return checked.plan


def _unchanged(plan: Plan, choices: Choices) -> Plan:
    if any(choices):
        raise CallError("a plan can't be changed; give the options with its spec")
    return plan


def _drawable(spec: SpecLike | Plan, depth: int | None, options: Options) -> Plan:
    optional_argument("depth", depth, Natural)
    choices = Choices.of(options)
    if isinstance(spec, Plan):
        plan = _unchanged(spec, choices)
    else:
        plan = _as_far_as_it_goes(check_one(spec, choices, fixes=False))
    if not plan.inputs:
        raise SpecError(plan.diagnostics)
    return plan


def draw(
    spec: SpecLike | Plan,
    format: str = "svg",
    *,
    depth: int | None = None,
    width: int | None = None,
    **options: Unpack[Options],
) -> str:
    """A picture as "svg", "mermaid" or "dot". Rows of an SVG are about `width` pixels long.

    A spec with errors is drawn up to them. Raises SpecError only where nothing can be drawn.
    """
    if (form := format.lower()) not in (formats := ("svg", *_GRAPHS)):
        raise CallError(f'there is no format "{format}"; {suggest(format, formats, "formats")}')
    if width is not None and argument("width", width, Count) > MAX_WIDTH:
        raise CallError(f"width must be at most {MAX_WIDTH:,}")
    if width is not None and form != "svg":
        raise CallError(f"the width is that of an SVG's rows; {form} lays itself out")
    plan = _drawable(spec, depth, options)
    return render_svg(plan, depth, width or WIDTH) if form == "svg" else _GRAPHS[form](plan, depth)


def html_report(
    spec: SpecLike | Plan,
    *,
    columns: Sequence[str] | None = None,
    depth: int | None = None,
    **options: Unpack[Options],
) -> str:
    """One self-contained page: diagram, findings, table and charts. Errors are as in `draw`."""
    chosen = choose_columns(columns) if columns else None
    return render_page(_drawable(spec, depth, options), chosen, depth)


def plan_each(specs: Sequence[SpecLike | Plan], choices: Choices) -> list[Plan]:
    """The whole plan of each, which may be over a limit.

    A var is set, a variant is chosen and an argument is given in those that can take it.
    """
    if specs.count("-") > 1:
        raise CallError("standard input can be read only once")
    has_python = any(map(names_python, specs))
    networks: dict[int, Network] = {}
    for index, spec in enumerate(specs):
        own = choices
        if has_python and not names_python(spec):
            own = choices._replace(arguments={})
        if not isinstance(spec, Plan):
            networks[index] = open_network(spec, own)
    plans = []
    for index, spec in enumerate(specs):
        if isinstance(spec, Plan):
            plans.append(_unchanged(spec, choices))
        else:
            network = _with_its_share(networks[index], list(networks.values()))
            plans.append(_as_far_as_it_goes(check_network(network)))
    if broken := [plan for plan in plans if not plan.complete]:
        raise SpecError(found for plan in broken for found in plan.diagnostics)
    return plans


def _with_its_share(network: Network, all_networks: Sequence[Network]) -> Network:
    """Without the vars and the variant that only others have. What none has is an error in each."""

    def is_for_it(table: str, name: str | None) -> bool:
        is_known = any(one.declares(table, name) for one in all_networks)
        return network.declares(table, name) or not is_known

    choices = network.choices
    variables = {name: value for name, value in choices.vars.items() if is_for_it("vars", name)}
    if is_for_it("variants", choices.variant):
        return network.choosing(vars=variables)
    return network.choosing(vars=variables, variant=None)


def diff(old: SpecLike | Plan, new: SpecLike | Plan, **options: Unpack[Options]) -> Diff:
    """What changed from one network to another, whatever their spelling."""
    first, second = (
        isinstance(spec, str | os.PathLike) and os.fspath(spec).lower().endswith(".onnx")
        for spec in (old, new)
    )
    before, after = plan_each([old, new], Choices.of(options))
    return compare(before, after, exported=(first, second))
