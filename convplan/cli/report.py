"""`convplan report`"""

from typing import TYPE_CHECKING

import click

from convplan.cli.options import (
    columns_option,
    depth_option,
    output_options,
    spec_argument,
    spec_options,
)
from convplan.cli.output import emit, print_findings, to_json
from convplan.diagnostics import CallError, SpecError
from convplan.text import suggest

if TYPE_CHECKING:
    from convplan.api.loading import Options
    from convplan.api.planning import Checked

table_format_option = click.option(
    "--format",
    "form",
    default="text",
    metavar="FORMAT",
    help="text, json, csv, markdown, latex, html, or any other format of tabulate.",
)


def show(
    checked: "Checked",
    form: str,
    output: str | None,
    force: bool,
    *,
    columns: str | None = None,
    depth: int | None = None,
    explain: bool = False,
) -> None:
    """Print a plan and its findings, and exit with 1 if it has errors."""
    from convplan.report import table
    from convplan.report.columns import choose_columns
    from convplan.report.explain import render_explanation
    from convplan.report.grid import TABLE_FORMATS

    plan, form, formats = checked.plan, form.lower(), ("text", "json", "csv", *TABLE_FORMATS)
    if form not in formats:
        raise CallError(f'there is no format "{form}"; {suggest(form, formats, "formats")}')
    if explain and form != "text":
        raise CallError("--explain goes with the text format only")
    chosen = choose_columns(columns.split(",")) if columns else None
    if form == "json":
        nothing: dict[str, object] = {"name": None, "layers": [], "outputs": {}, "totals": None}
        findings = {"diagnostics": [found.to_json() for found in checked.diagnostics]}
        emit(to_json(plan.to_json() if plan else nothing | findings), output, force)
    elif plan is None or not plan.complete:
        if plan and plan.layers and explain and output is None:
            emit(render_explanation(plan) + "\n\n")
        raise SpecError(checked.diagnostics)
    else:
        if form == "text":
            parts = [render_explanation(plan)] if explain else []
            text = "\n\n".join([*parts, table.render_text(plan, chosen, depth)])
        elif form == "csv":
            text = table.render_csv(plan, chosen, depth)
        else:
            text = table.render_table(plan, form, chosen, depth)
        emit(text, output, force)
        print_findings(checked.diagnostics)
    if not checked.ok:
        raise SystemExit(1)


@click.command("report")
@spec_argument
@table_format_option
@columns_option
@depth_option
@click.option("--explain", is_flag=True, help="Work each layer's formulas.")
@spec_options
@output_options
def command(
    spec: str,
    form: str,
    columns: str | None,
    depth: int | None,
    explain: bool,
    options: "Options",
    output: str | None,
    force: bool,
) -> None:
    """Print the layer table and the totals.

    \b
    Examples:
      convplan report zoo:resnet50 --depth 1 --input 3x320x320
      convplan report zoo:lenet5 --format markdown --columns shape,params,flops
    """
    from convplan.api.planning import check

    show(check(spec, **options), form, output, force, columns=columns, depth=depth, explain=explain)
