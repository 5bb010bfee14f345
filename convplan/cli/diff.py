"""`convplan diff`"""

from typing import TYPE_CHECKING

import click

from convplan.cli.formats import format_of
from convplan.cli.options import SPEC_PATH, output_options, spec_options
from convplan.cli.output import emit, to_json
from convplan.cli.report import fail_on_errors

if TYPE_CHECKING:
    from convplan.api.loading import Options

FORMATS = ("text", "markdown", "json")


@click.command("diff")
@click.argument("old", type=SPEC_PATH)
@click.argument("new", type=SPEC_PATH)
@click.option(
    "--format",
    "form",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="By default as the extension of -o says, or text.",
)
@click.option("--exit-code", is_flag=True, help="Exit with 1 if the networks differ.")
@spec_options
@output_options
def command(
    old: str,
    new: str,
    form: str | None,
    exit_code: bool,
    options: "Options",
    output: str | None,
    force: bool,
) -> None:
    """Show what changed between two networks: layers, shapes and totals.

    \b
    Examples:
      convplan diff zoo:resnet50 zoo:resnext50_32x4d --format markdown
      convplan diff net.toml model.onnx --exit-code
    """
    from convplan.api.viewing import diff
    from convplan.report.diff.render import render_text

    result, form = diff(old, new, **options), form or format_of(output, FORMATS)
    if form == "json":
        emit(to_json(result.to_json()), output, force)
    else:
        emit(result.to_markdown() if form == "markdown" else render_text(result), output, force)
    fail_on_errors([result.new])
    raise SystemExit(int(exit_code and not result.same))
