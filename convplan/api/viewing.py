"""Seeing a network: as a picture, as a page, and beside another."""

import os
from collections.abc import Sequence
from typing import Unpack

from convplan.api.loading import (
    Options,
    SpecLike,
    argument,
    assembled,
    names_python,
    open_network,
    with_marked_choices,
)
from convplan.api.models import ReadModel
from convplan.api.native import native
from convplan.api.planning import check_network
from convplan.diagnostics import CallError, SpecError
from convplan.planner.plan import Plan
from convplan.report.columns import choose_columns
from convplan.report.diagram.figure import MAX_WIDTH, WIDTH, render_svg
from convplan.report.diagram.graphs import render_dot, render_mermaid
from convplan.report.diff.changes import compare
from convplan.report.diff.result import Diff
from convplan.report.page.document import render_page
from convplan.spec.source import Source
from convplan.text import suggest
from convplan.values import Count, Natural

_GRAPHS = {"mermaid": render_mermaid, "dot": render_dot}


def _as_far_as_it_goes(spec: SpecLike | Plan, options: Options) -> Plan:
    if isinstance(spec, Plan):
        if any(native(options).values()):
            raise CallError("a plan can't be changed; give the options with its spec")
        return spec
    checked = check_network(spec, fixes=False, **options)
    if checked.plan is None:
        raise SpecError(checked.diagnostics)
    return checked.plan


def _drawable(spec: SpecLike | Plan, depth: int | None, options: Options) -> Plan:
    if depth is not None:
        argument("depth", depth, Natural)
    plan = _as_far_as_it_goes(spec, options)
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


def declares(spec: Source | ReadModel | Plan, name: str | None, table: str = "vars") -> bool:
    declared = spec.data.get(table) if isinstance(spec, Source) else None
    return isinstance(declared, dict) and name in declared


def plan_each(specs: Sequence[SpecLike | Plan], options: Options) -> list[Plan]:
    """The whole plan of each, which may be over a limit.

    A var is set, and a variant is chosen, in those that have it.
    """
    if specs.count("-") > 1:
        raise CallError("standard input can be read only once")
    sources: list[Source | ReadModel | Plan] = []
    for spec in specs:
        is_meant = names_python(spec) or not any(map(names_python, specs))
        own_options = options if is_meant else options | {"arguments": None}
        sources.append(spec if isinstance(spec, Plan) else open_network(spec, own_options))
    sources = [assembled(one, None) if isinstance(one, Source) else one for one in sources]
    variant = options.get("variant")
    is_known = any(declares(source, variant, "variants") for source in sources)
    given = options.get("vars") or {}
    unknown = {var for var in given if not any(declares(source, var) for source in sources)}
    plans = []
    for spec, source in zip(specs, sources, strict=True):
        own = {k: v for k, v in given.items() if k in unknown or declares(source, k)}
        own_variant = None if is_known and not declares(source, variant, "variants") else variant
        own_options = with_marked_choices(spec, options) | {"vars": own, "variant": own_variant}
        plans.append(_as_far_as_it_goes(source, own_options))
    if broken := [plan for plan in plans if not plan.complete]:
        raise SpecError(found for plan in broken for found in plan.diagnostics)
    return plans


def diff(old: SpecLike | Plan, new: SpecLike | Plan, **options: Unpack[Options]) -> Diff:
    """What changed from one network to another, whatever their spelling."""
    first, second = (
        isinstance(spec, str | os.PathLike) and os.fspath(spec).lower().endswith(".onnx")
        for spec in (old, new)
    )
    before, after = plan_each([old, new], options)
    return compare(before, after, exported=(first, second))
