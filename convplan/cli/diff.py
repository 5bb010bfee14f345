"""`convplan diff`"""

from typing import TYPE_CHECKING

import click

from convplan.cli.formats import format_of
from convplan.cli.options import SPEC_PATH, output_options, spec_options
from convplan.cli.output import emit, to_json
from convplan.cli.report import fail_on_errors
from convplan.diagnostics import SpecError

if TYPE_CHECKING:
    from convplan.network.options import Options

FORMATS = ("text", "markdown", "json")


@click.command("diff")
@click.argument("paths", metavar="OLD NEW | --base GIT_REF PATH…", nargs=-1, type=SPEC_PATH)
@click.option("--base", metavar="GIT_REF", help="Compare files and folders with this commit.")
@click.option(
    "--format",
    "form",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="By default as the extension of -o says, or text.",
)
@click.option("--exit-code", is_flag=True, help="Exit with 1 if the networks differ.")
@click.option("--python", is_flag=True, help="With --base, run the marked Python files too.")
@spec_options
@output_options
def command(
    paths: tuple[str, ...],
    base: str | None,
    form: str | None,
    exit_code: bool,
    python: bool,
    options: "Options",
    output: str | None,
    force: bool,
) -> None:
    """Show what changed between two networks: layers, shapes and totals.

    With --base, it shows what changed in files and folders since a git commit. There a limit such
    as params=+5% bounds the growth of each network.

    \b
    Examples:
      convplan diff zoo:resnet50 zoo:resnext50_32x4d --format markdown
      convplan diff net.toml model.onnx --exit-code
      convplan diff --base origin/main specs/ --limit params=+5% -o comment.md
    """
    form = form or format_of(output, FORMATS)
    if base is not None:
        is_same = _diff_base(base, paths or (".",), python, form, options, output, force)
    elif python:
        raise click.UsageError("--python goes with --base")
    elif len(paths) == 2:
        is_same = _diff_two(paths[0], paths[1], form, options, output, force)
    else:
        raise click.UsageError("give two networks, OLD and NEW, or --base GIT_REF")
    raise SystemExit(int(exit_code and not is_same))


def _diff_base(
    base: str,
    paths: tuple[str, ...],
    python: bool,
    form: str | None,
    options: "Options",
    output: str | None,
    force: bool,
) -> bool:
    from convplan.api.history import diff_base

    result = diff_base(base, paths, python=python, **options)
    if form == "json":
        emit(to_json(result.to_json()), output, force)
    else:
        emit(result.to_markdown() if form == "markdown" else result.to_text(), output, force)
    if not result.ok:
        raise SpecError(result.errors)
    return result.same


def _diff_two(
    old: str, new: str, form: str | None, options: "Options", output: str | None, force: bool
) -> bool:
    from convplan.api.viewing import diff
    from convplan.differences.render import render_text

    result = diff(old, new, **options)
    if form == "json":
        emit(to_json(result.to_json()), output, force)
    else:
        emit(result.to_markdown() if form == "markdown" else render_text(result), output, force)
    fail_on_errors([result.new])
    return result.same
