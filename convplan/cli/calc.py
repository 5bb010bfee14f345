"""`convplan calc`"""

from typing import TYPE_CHECKING

import click

from convplan.cli.formats import format_of
from convplan.cli.options import columns_option, output_options
from convplan.cli.output import echo, emit
from convplan.cli.readings import listing_readings, tell_reading
from convplan.cli.report import FORMATS, show
from convplan.diagnostics import CallError
from convplan.text import printable

if TYPE_CHECKING:
    from convplan.planner.plan import Plan

_TOTAL_OF = {
    "params": "Parameters",
    "buffers": "Buffers",
    "macs": "MACs",
    "flops": "FLOPs",
    "weights": "Weight memory",
    "activation_bytes": "Peak activations",
    "live_bytes": "Peak activations",
    "kept_bytes": "Training memory",
    "receptive_field": "Receptive field",
}
_USUAL_COLUMNS = [column for column in _TOTAL_OF if column != "kept_bytes"]


@click.command("calc")
@click.argument("shape", metavar="SHAPE[:LAYOUT]")
@click.argument("layers", metavar="LAYER…", nargs=-1, required=True)
@click.option(
    "--format",
    "form",
    metavar="FORMAT",
    help="toml for the spec, or any format of report.",
)
@columns_option
@click.option("--batch", type=int, help="The batch size.")
@click.option("--dtype", metavar="TYPE", help="The type of the values; float32 by default.")
@output_options
def command(
    shape: str,
    layers: tuple[str, ...],
    form: str | None,
    columns: str | None,
    batch: int | None,
    dtype: str | None,
    output: str | None,
    force: bool,
) -> None:
    """Work out a chain of layers, with no file.

    The layout may be left out where the shape or the first layer leaves one sensible reading.

    A layer is TYPE:VALUE,KEY=VALUE, or a constructor of PyTorch or Keras in quotes. For example,
    conv:10,3 has 10 filters and a kernel of 3. k (or f), s, p, d and g stand for kernel, stride,
    padding, dilation and groups, and 3x5 is one value per axis.

    \b
    Examples:
      convplan calc 39x39x3 conv:10,f=3 conv:20,f=5,s=2 pool flatten dense:10
      convplan calc 3x32x32 "nn.Conv2d(3, 16, 5)" "nn.MaxPool2d(2)"
      convplan calc 1x100:CL conv:8,k=3,d=2,p=causal --format toml
    """
    from convplan.calculator.chain import Chain
    from convplan.checks.chains import check_chain
    from convplan.checks.checked import sound_plan
    from convplan.network.options import Choices
    from convplan.network.specs import SpecNetwork
    from convplan.report.explain import FORMATS as EXPLAINED
    from convplan.report.explain import both_readings
    from convplan.solve.rewriting import rewritten

    form = (form or format_of(output, (*FORMATS, "toml")) or "text").lower()
    if columns is not None and form == "toml":
        raise CallError("--columns shapes a table, and toml gives the spec")
    with listing_readings():
        chain = Chain(shape, layers)
    is_aside = form != "text" or output not in (None, "-")
    tell_reading(shape, chain.input, err=is_aside)
    choices = Choices.of({"batch": batch, "dtype": dtype})
    checked = check_chain(chain, choices)
    for remark in [*chain.remarks, *(both_readings(checked.plan) if checked.plan else ())]:
        echo(printable(remark), err=is_aside)
    if form == "toml":
        sound_plan(checked)
        emit(rewritten(SpecNetwork(chain.source, choices)), output, force)
    else:
        totals = _totals_asked_for(checked.plan, columns)
        explain = form in EXPLAINED
        show(checked, form, output, force, columns=columns, explain=explain, totals=totals)


def _totals_asked_for(plan: "Plan | None", columns: str | None) -> set[str]:
    """Those of the columns that are named, or else those that the working has led to."""
    from convplan.report.columns import choose_columns

    asked = choose_columns(columns.split(",")) if columns else _USUAL_COLUMNS
    labels = {_TOTAL_OF[column] for column in asked if column in _TOTAL_OF}
    if plan and not columns:
        if not plan.totals.weight_bytes:
            labels.remove("Weight memory")
        if not plan.totals.macs:
            labels.remove("MACs")
    return labels
