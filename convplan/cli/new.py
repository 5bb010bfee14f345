"""`convplan new`"""

import click

from convplan.cli.options import format_option, limit_option, output_options, target_option
from convplan.cli.output import echo, emit, to_json
from convplan.cli.readings import listing_readings, tell_reading
from convplan.network.words import assignments

_LIMITS_ON_WEIGHTS = ("params", "weight_memory", "flash")


@click.command("new")
@click.argument("shape", metavar="SHAPE[:LAYOUT]")
@click.option("--classes", type=int, required=True, help="How many classes; 1 gives a sigmoid.")
@limit_option
@click.option("--style", default="plain", help="plain (the default), residual or separable.")
@click.option("--dtype", default="float32", help="The type of the values; float32 by default.")
@target_option
@format_option("toml", "json")
@output_options
def command(
    shape: str,
    classes: int,
    limits: tuple[str, ...],
    style: str,
    dtype: str,
    target: str | None,
    form: str,
    output: str | None,
    force: bool,
) -> None:
    """Draft a classifier that is as wide as its limits allow.

    With -o it also prints the draft's table. --format json gives the spec and its report.

    \b
    Example:
      convplan new 39x39x3:HWC --classes 10 --limit params=100k -o draft.toml
    """
    from convplan.api.planning import plan
    from convplan.api.solving import draft_input, new
    from convplan.report.table import render_text
    from convplan.spec.arguments import parse_figure
    from convplan.spec.source import parse
    from convplan.units import rounded_bytes

    amounts = assignments("--limit", "FIGURE=VALUE", limits)
    with listing_readings():
        tell_reading(shape, draft_input(shape), err=True)
    text = new(shape, classes, limits=amounts, style=style, dtype=dtype, target=target)
    drafted = plan(parse(output or "<new>", text))
    emit(to_json({"spec": text, **drafted.to_json()}) if form == "json" else text, output, force)
    if output not in (None, "-"):
        echo(render_text(drafted))
    for note in drafted.diagnostics:
        if note.rule == "ideal-figure":
            echo(f"note: {note.message}; {note.help}", err=True)
    limited, totals = set(map(parse_figure, amounts)), drafted.totals
    if totals.flash_bytes and limited.isdisjoint(_LIMITS_ON_WEIGHTS):
        size = rounded_bytes(totals.flash_bytes)
        echo(f"note: nothing limits its flash, which is {size}; add --limit flash=SIZE", err=True)
    elif totals.params > 10**7 and limited.isdisjoint((*_LIMITS_ON_WEIGHTS, "macs", "flops")):
        size, advice = rounded_bytes(totals.weight_bytes), "add --limit weight_memory=SIZE"
        echo(f"note: nothing limits its weights, which take {size}; {advice}", err=True)
