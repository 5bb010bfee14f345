"""`convplan report`"""

from collections.abc import Container, Iterable, Sequence
from typing import TYPE_CHECKING

import click

from convplan.cli.formats import format_of
from convplan.cli.options import (
    SPEC_PATH,
    columns_option,
    depth_option,
    model_options,
    output_options,
    spec_options,
)
from convplan.cli.output import emit, print_findings, to_json
from convplan.diagnostics import CallError, SpecError
from convplan.text import listed, suggest

if TYPE_CHECKING:
    from convplan.checks.checked import Checked
    from convplan.network.options import Options
    from convplan.planner.plan import Plan

FORMATS = ("text", "json", "csv", "html", "markdown", "latex")
"""The formats of a report that the extension of -o can choose."""


def _known_format(form: str) -> str:
    from convplan.report.grid import TABLE_FORMATS

    form, formats = form.lower(), ("text", "json", "csv", *TABLE_FORMATS)
    if form not in formats:
        raise CallError(f'there is no format "{form}"; {suggest(form, formats, "formats")}')
    return form


def fail_on_errors(plans: "Iterable[Plan]") -> None:
    """A whole plan can still have errors: it may be over a limit."""
    if errors := [found for p in plans for found in p.diagnostics if found.severity == "error"]:
        raise SpecError(errors)


def show(
    checked: "Checked",
    form: str,
    output: str | None,
    force: bool,
    *,
    columns: str | None = None,
    depth: int | None = None,
    explain: bool = False,
    is_rounded: bool = False,
    totals: Container[str] | None = None,
) -> None:
    """Print a plan and its findings, and exit with 1 if it has errors."""
    from convplan.report import table
    from convplan.report.columns import choose_columns
    from convplan.report.explain import FORMATS as EXPLAINED
    from convplan.report.explain import render_explanation

    plan, form = checked.plan, _known_format(form)
    if explain and form not in EXPLAINED:
        raise CallError(f"--explain goes with the formats {listed(EXPLAINED)} only")
    if is_rounded and form in ("text", "json", "csv", "html"):
        raise CallError("--rounded goes with the formats for documents, such as markdown and latex")
    if form == "json" and (columns is not None or depth is not None):
        raise CallError("--columns and --depth shape a table; JSON has every layer and figure")
    chosen = choose_columns(columns.split(",")) if columns else None
    if form == "json":
        nothing: dict[str, object] = {"name": None, "layers": [], "outputs": {}, "totals": None}
        findings = {"diagnostics": [found.to_json() for found in checked.diagnostics]}
        emit(to_json(plan.to_json() if plan else nothing | findings), output, force)
    elif form == "html" and plan and plan.inputs:
        from convplan.report.page.document import render_page

        emit(render_page(plan, chosen, depth).encode(), output, force)  # UTF-8, as it declares
        print_findings(checked.diagnostics)
    elif plan is None or not plan.complete:
        if plan and plan.layers and explain and output is None:
            emit(render_explanation(plan, form) + "\n\n")
        raise SpecError(checked.diagnostics)
    else:
        if form == "text":
            text = table.render_text(plan, chosen, depth, totals)
        elif form == "csv":
            text = table.render_csv(plan, chosen, depth)
        else:
            text = table.render_table(plan, form, chosen, depth, is_rounded)
        if explain:
            text = f"{render_explanation(plan, form)}\n\n{text}"
        emit(text, output, force)
        print_findings(checked.diagnostics)
    if not checked.ok:
        raise SystemExit(1)


def _show_kinds(
    checked: "Checked", form: str, is_rounded: bool, output: str | None, force: bool
) -> None:
    from convplan.report.kinds import render_kinds
    from convplan.units import rounded

    if checked.plan is None or not checked.plan.complete:
        raise SpecError(checked.diagnostics)
    exact = str if form == "csv" else "{:,}".format
    emit(render_kinds(checked.plan, form, rounded if is_rounded else exact), output, force)
    fail_on_errors([checked.plan])


def _side_by_side(specs: Sequence[str], plans: "Sequence[Plan]", form: str) -> str:
    from convplan.report.compare import render_comparison

    if form == "json":
        return to_json([{"path": s} | p.to_json() for s, p in zip(specs, plans, strict=True)])
    names = [plan.name for plan in plans]
    table = render_comparison(plans, names if len(set(names)) == len(names) else specs, form)
    if form == "html":
        from convplan.report.page.document import render_document

        return render_document(", ".join(names), [table])
    return table


@click.command("report")
@click.argument("specs", metavar="SPEC…", nargs=-1, required=True, type=SPEC_PATH)
@click.option(
    "--format",
    "form",
    metavar="FORMAT",
    help="text, json, csv, html (a whole page), markdown, latex, or any other format of tabulate. "
    "By default as the extension of -o says, or text.",
)
@columns_option
@depth_option
@click.option("--explain", is_flag=True, help="Show the arithmetic of each layer.")
@click.option("--by-kind", is_flag=True, help="Give the totals by kind of layer.")
@click.option("--rounded", is_flag=True, help="In Markdown or LaTeX, write counts as 11.2M.")
@spec_options
@model_options
@output_options
def command(
    specs: tuple[str, ...],
    form: str | None,
    columns: str | None,
    depth: int | None,
    explain: bool,
    by_kind: bool,
    rounded: bool,
    options: "Options",
    output: str | None,
    force: bool,
) -> None:
    """Print the layer table and the totals.

    For several networks, it prints their totals side by side.

    \b
    Examples:
      convplan report zoo:resnet50 --depth 1 --input 3x320x320
      convplan report zoo:lenet5 --format markdown --columns shape,params,flops
      convplan report zoo:unet -o unet.html
      convplan report zoo:resnet18 zoo:mobilenet_v2
    """
    from convplan.checks.sources import check_one
    from convplan.network.options import Choices

    form = form or format_of(output, FORMATS) or "text"
    choices = Choices.of(options)
    if by_kind and (columns or depth is not None or explain or form in ("json", "html")):
        raise CallError("--by-kind gives a table of its own, as text, CSV or for a document")
    if len(specs) == 1:
        checked = check_one(specs[0], choices, fixes=form == "json")
        if by_kind:
            _show_kinds(checked, _known_format(form), rounded, output, force)
        else:
            show(
                checked,
                form,
                output,
                force,
                columns=columns,
                depth=depth,
                explain=explain,
                is_rounded=rounded,
            )
        return
    if columns or depth is not None or explain or by_kind or rounded:
        raise CallError("the options that shape the table of layers go with one spec only")
    from convplan.checks.several import plan_each

    form, plans = _known_format(form), plan_each(specs, choices)
    emit(_side_by_side(specs, plans, form), output, force)
    fail_on_errors(plans)
