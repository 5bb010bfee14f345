"""`convplan draw`"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from convplan.cli.formats import format_of
from convplan.cli.options import depth_option, output_options, spec_argument, spec_options
from convplan.cli.output import emit, print_findings
from convplan.diagnostics import CallError, SpecError

if TYPE_CHECKING:
    from convplan.network.options import Options

FORMATS = ("svg", "mermaid", "dot")


@click.command("draw")
@spec_argument
@click.option(
    "--format",
    "form",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="By default as the extension of -o says, or svg.",
)
@depth_option
@click.option(
    "--width", type=click.IntRange(1), metavar="PIXELS", help="About how long an SVG's rows are."
)
@spec_options
@output_options
def command(
    spec: str,
    form: str | None,
    depth: int | None,
    width: int | None,
    options: "Options",
    output: str | None,
    force: bool,
) -> None:
    """Draw the network. A spec with an error is drawn up to the failure.

    \b
    Examples:
      convplan draw zoo:unet -o unet.svg
      convplan draw zoo:googlenet --format mermaid --depth 1
    """
    from convplan.api.viewing import draw
    from convplan.checks.sources import check_one
    from convplan.network.options import Choices

    form = form or format_of(output, FORMATS)
    if form is None and (extension := Path(output or "").suffix):
        raise CallError(f"draw writes .svg, .mmd and .dot files; for {extension}, give --format")
    checked = check_one(spec, Choices.of(options), fixes=False)
    if checked.plan is None:
        raise SpecError(checked.diagnostics)
    picture = draw(checked.plan, form or "svg", depth=depth, width=width)
    emit(picture.encode(), output, force)  # these formats are UTF-8, whatever the terminal is
    print_findings(checked.diagnostics)
    raise SystemExit(0 if checked.ok else 1)
