"""`convplan calc`"""

import click

from convplan.cli.formats import format_of
from convplan.cli.options import columns_option, output_options
from convplan.cli.output import emit
from convplan.cli.report import FORMATS, show
from convplan.diagnostics import CallError


@click.command("calc")
@click.argument("shape", metavar="SHAPE:LAYOUT")
@click.argument("layers", metavar="LAYER…", nargs=-1, required=True)
@click.option(
    "--format",
    "form",
    metavar="FORMAT",
    help="toml for the spec, or any format of report.",
)
@columns_option
@click.option("--batch", type=int, help="The batch size.")
@output_options
def command(
    shape: str,
    layers: tuple[str, ...],
    form: str | None,
    columns: str | None,
    batch: int | None,
    output: str | None,
    force: bool,
) -> None:
    """Work out a chain of layers, with no file.

    A layer is TYPE:VALUE,KEY=VALUE. A bare value is the kind's first key. k, s, p, d and g stand
    for kernel, stride, padding, dilation and groups, and 3x5 is one value per axis.

    \b
    Examples:
      convplan calc 39x39x3:HWC conv:10,k=3 conv:20,k=5,s=2 max_pool:2 flatten dense:10
      convplan calc 1x100:CL conv:8,k=3,d=2,p=causal --format toml
    """
    from convplan.api.loading import rewritten
    from convplan.api.planning import calc_source, check, plan

    form = form or format_of(output, (*FORMATS, "toml")) or "text"
    if columns is not None and form.lower() == "toml":
        raise CallError("--columns shapes a table, and toml gives the spec")
    source = calc_source(shape, layers)
    if form.lower() == "toml":
        plan(source, batch=batch)
        emit(rewritten(source, {}, {"batch": batch}), output, force)
    else:
        explain = form.lower() == "text"
        show(check(source, batch=batch), form, output, force, columns=columns, explain=explain)
