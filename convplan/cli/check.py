"""`convplan check`"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from convplan.cli.options import (
    SPEC_PATH,
    columns_option,
    depth_option,
    format_option,
    output_options,
    spec_options,
)
from convplan.cli.output import echo, emit, print_error, refuse_overwrite
from convplan.diagnostics import CallError, Diagnostic
from convplan.text import count, printable

if TYPE_CHECKING:
    from convplan.api.loading import Options


def _rule_names(words: tuple[str, ...]) -> list[str]:
    return [name.strip() for word in words for name in word.split(",")]


@click.command("check")
@click.argument("paths", metavar="PATH…", nargs=-1, required=True, type=SPEC_PATH)
@click.option("--strict", is_flag=True, help="Exit with 1 on warnings too.")
@click.option("-q", "--quiet", is_flag=True, help="Print the findings and nothing else.")
@format_option("text", "json", "github", "sarif", "gitlab")
@click.option("--select", multiple=True, metavar="RULE,…", help="Turn notes on; all for every one.")
@click.option("--ignore", multiple=True, metavar="RULE,…", help="Silence warnings or notes.")
@click.option("--only-specs", is_flag=True, help="Pass over named TOML files that are not specs.")
@columns_option
@depth_option
@spec_options
@output_options
def command(
    paths: tuple[str, ...],
    strict: bool,
    quiet: bool,
    form: str,
    select: tuple[str, ...],
    ignore: tuple[str, ...],
    only_specs: bool,
    columns: str | None,
    depth: int | None,
    options: "Options",
    output: str | None,
    force: bool,
) -> None:
    """Find what is wrong with specs, and how to mend it.

    A PATH is a spec, a folder, zoo:NAME, an .onnx or .keras file, or - for standard input.

    \b
    Examples:
      convplan check zoo:lenet5 --input 1x28x28
      convplan check specs/ --strict --limit params=5M --format github
    """
    from convplan.api.folders import check_files
    from convplan.report.columns import choose_columns
    from convplan.report.findings import render_findings, verdict
    from convplan.report.table import render_text

    refuse_overwrite(output, force)
    options |= {"select": _rule_names(select), "ignore": _rule_names(ignore)}
    chosen = choose_columns(columns.split(",")) if columns else None
    is_single = len(paths) == 1 and not Path(paths[0]).is_dir()
    findings: list[Diagnostic] = []
    tables, verdicts, passed_over, unchecked = [], [], 0, 0
    for path, result in check_files(paths, options, only_specs):
        if result is None:
            passed_over += 1
        elif isinstance(result, CallError):
            unchecked += 1
            print_error(str(result) if is_single or path in str(result) else f"{path}: {result}")
        else:
            findings += result.diagnostics
            verdicts.append(f"{printable(path)}: {verdict(result.diagnostics)}")
            if is_single and form == "text" and not quiet and result.plan and result.plan.inputs:
                tables.append(render_text(result.plan, chosen, depth))

    others = f"passed over {count(passed_over, 'other TOML file')}"
    if not (verdicts or unchecked or only_specs):
        raise CallError(f"no spec found in {', '.join(paths)}; {others}")
    if not is_single and verdicts:
        summary = f"\nChecked {count(len(verdicts), 'spec')}: {verdict(findings)}"
        verdicts.append(
            summary
            + f"; {others}" * bool(passed_over)
            + f"; {unchecked} not checked" * bool(unchecked)
        )
    if form == "text":
        parts = [*tables, render_findings(findings), "" if quiet else "\n".join(verdicts)]
        text = "\n\n".join(filter(None, parts))
    else:
        from convplan.report.ci import FORMATS

        text = FORMATS[form](findings)
        if passed_over and not quiet:
            echo(others, err=True)
    if text or output:
        emit(text, output, force)
    failing = ("error", "warning") if strict else ("error",)
    raise SystemExit(2 if unchecked else int(any(found.severity in failing for found in findings)))
