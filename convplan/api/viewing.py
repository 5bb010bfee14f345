"""Seeing a network: as a picture, as a page, and beside another."""

import os
from collections.abc import Sequence
from typing import Unpack

from convplan.checks.several import as_far_as_it_goes, plan_each, unchanged_plan
from convplan.checks.sources import check_one
from convplan.diagnostics import CallError, SpecError
from convplan.differences.changes import compare
from convplan.differences.result import Diff
from convplan.network.opening import SpecLike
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
from convplan.report.page.document import render_page
from convplan.text import suggest
from convplan.values import Count, Natural

_GRAPHS = {"mermaid": render_mermaid, "dot": render_dot}


def _drawable(spec: SpecLike | Plan, depth: int | None, options: Options) -> Plan:
    optional_argument("depth", depth, Natural)
    choices = Choices.of(options)
    if isinstance(spec, Plan):
        plan = unchanged_plan(spec, choices)
    else:
        plan = as_far_as_it_goes(check_one(spec, choices, fixes=False))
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


def diff(old: SpecLike | Plan, new: SpecLike | Plan, **options: Unpack[Options]) -> Diff:
    """What changed from one network to another, whatever their spelling."""
    first, second = (
        isinstance(spec, str | os.PathLike) and os.fspath(spec).lower().endswith(".onnx")
        for spec in (old, new)
    )
    before, after = plan_each([old, new], Choices.of(options))
    return compare(before, after, exported=(first, second))
