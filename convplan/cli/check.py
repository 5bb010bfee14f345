"""`convplan check`"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import click

from convplan.cli.fixing import Fixing
from convplan.cli.options import (
    SPEC_PATH,
    columns_option,
    depth_option,
    format_option,
    model_options,
    output_options,
    spec_options,
)
from convplan.cli.output import echo, emit, print_error, refuse_inputs
from convplan.diagnostics import CallError, Diagnostic
from convplan.network.words import rule_names
from convplan.text import count, printable

if TYPE_CHECKING:
    from convplan.checks.checked import Checked
    from convplan.network.options import Choices, Options
    from convplan.project.folders import Checker, Listing


def _note_errors_among(ignored: Sequence[str]) -> None:
    from convplan.lint.rules import all_rules

    for name in ignored:
        rule = all_rules().get(name.lower())
        if rule and rule.severity == "error":
            echo(f"note: {rule.name} is an error, which --ignore can't silence", err=True)


def _paths_to_check(given: tuple[str, ...], hook: str | None) -> tuple[str, ...]:
    if hook is None:
        if not given:
            raise click.MissingParameter(param_type="argument", param_hint="'PATH…'")
        return given
    from convplan.project.dependents import Dependents, deleted_files

    dependents = Dependents([*map(Path, given), *deleted_files(Path())], Path())
    files = dependents.specs() if hook == "specs" else dependents.marked_files()
    return tuple(map(str, files))


@dataclass
class _Results:
    checked: "dict[str, Checked]" = field(default_factory=dict)  # by path
    passed_over: int = 0
    unchecked: int = 0


def _check_all(
    listing: "Listing", choices: "Choices", check: "Checker", only_specs: bool, is_single: bool
) -> _Results:
    """Check each file, and print at once why any of them can't be checked."""
    from convplan.project.folders import check_files

    results = _Results()
    for path, result in check_files(listing, choices, check, only_specs):
        if result is None:
            results.passed_over += 1
        elif isinstance(result, CallError):
            results.unchecked += 1
            print_error(str(result) if is_single or path in str(result) else f"{path}: {result}")
        else:
            # Only a single spec's table is shown, and a folder's plans would fill the memory.
            results.checked[path] = result if is_single else result._replace(plan=None)
    return results


def _omissions(listing: "Listing", results: _Results) -> list[str]:
    """In words, the files that were there and were not checked."""
    omissions = listing.omissions()
    if results.unchecked:
        omissions.append(f"{results.unchecked} not checked")
    return [printable(omission) for omission in omissions]


def _partly_checked(results: _Results) -> list[str]:
    """For output without verdicts: what those would have named as left out."""
    return [
        f"{path}: {omission}"
        for path, checked in results.checked.items()
        for omission in checked.covered.omissions
    ]


def _passed_over(results: _Results) -> list[str]:
    if not results.passed_over:
        return []
    return [f"passed over {count(results.passed_over, 'other TOML file')}"]


def _verdicts(results: _Results, omissions: Sequence[str], is_single: bool) -> str:
    from convplan.report.findings import verdict

    lines = [
        f"{printable(path)}: {checked.coloured_verdict}"
        for path, checked in results.checked.items()
    ]
    if lines and not is_single:
        summary = f"\nChecked {count(len(lines), 'spec')}: {verdict(_findings(results))}"
        lines.append("; ".join([summary, *_passed_over(results), *omissions]))
    return "\n".join(lines)


def _findings(results: _Results) -> list[Diagnostic]:
    """A fault of a file that several specs share, such as their configuration, shows once."""
    findings = (found for checked in results.checked.values() for found in checked.diagnostics)
    return list(dict.fromkeys(findings))


@click.command("check")
@click.argument("paths", metavar="PATH…", nargs=-1, type=SPEC_PATH)
@click.option("--strict", is_flag=True, help="Exit with 1 on warnings too.")
@click.option("-q", "--quiet", is_flag=True, help="Print the findings and nothing else.")
@format_option("text", "json", "github", "sarif", "gitlab")
@click.option("--select", multiple=True, metavar="RULE,…", help="Turn on these notes, or all.")
@click.option("--ignore", multiple=True, metavar="RULE,…", help="Silence warnings or notes.")
@click.option(
    "--only-specs", is_flag=True, help="Skip named files that are neither specs nor marked Python."
)
@click.option(
    "--hook",
    type=click.Choice(["specs", "python"]),
    help="Take each PATH as changed, and check the specs or marked files that depend on it.",
)
@click.option("--python", is_flag=True, help="Run the marked Python files in folders too.")
@click.option("--fix", is_flag=True, help="Apply the safe fixes to the files.")
@click.option("--unsafe-fixes", is_flag=True, help="With --fix or --diff, take unsafe fixes too.")
@click.option("--diff", is_flag=True, help="Print what --fix would change, and write nothing.")
@columns_option
@depth_option
@spec_options
@model_options
@output_options
def command(
    paths: tuple[str, ...],
    strict: bool,
    quiet: bool,
    form: str,
    select: tuple[str, ...],
    ignore: tuple[str, ...],
    only_specs: bool,
    hook: str | None,
    python: bool,
    fix: bool,
    unsafe_fixes: bool,
    diff: bool,
    columns: str | None,
    depth: int | None,
    options: "Options",
    output: str | None,
    force: bool,
) -> None:
    """Find what is wrong with networks, and how to mend it.

    A PATH is a spec, a folder, zoo:NAME, a model file, or - for standard input. It may
    also be file.py, file.py:NAME or package.module:NAME, and then that code is run.

    \b
    Examples:
      convplan check model.py --input 8x1x28x28
      convplan check zoo:lenet5 --input 1x28x28
      convplan check specs/ --strict --limit params=5M --format github
      convplan check specs/ --fix
    """
    from convplan.network.options import Choices
    from convplan.project.folders import is_folder, list_files
    from convplan.report.columns import choose_columns
    from convplan.report.findings import render_findings
    from convplan.report.table import render_text

    paths, only_specs = _paths_to_check(paths, hook), only_specs or hook is not None
    is_single = len(paths) == 1 and not is_folder(paths[0])
    shows_table = is_single and form == "text" and not (quiet or diff)
    if (columns is not None or depth is not None) and not shows_table:
        raise CallError(
            "--columns and --depth shape the table, "
            "which check prints only for one spec, as text and without --quiet or --diff"
        )
    chosen = choose_columns(columns.split(",")) if columns else None
    choices = Choices.of(options | {"select": rule_names(select), "ignore": rule_names(ignore)})
    _note_errors_among(rule_names(ignore))
    fixing = Fixing(choices, fix=fix, unsafe=unsafe_fixes, diff=diff, form=form)
    listing = list_files(paths, runs_python=python)
    fixing.paths = list(listing.files)
    refuse_inputs(output, [*listing.files, *listing.models, *listing.marked])
    results = _check_all(listing, choices, fixing.check, only_specs, is_single)
    findings, omissions = _findings(results), _omissions(listing, results)
    if not (results.checked or results.unchecked or only_specs):
        message = f"no spec found in {', '.join(paths)}"
        raise CallError("; ".join([message, *_passed_over(results), *omissions]))

    if not quiet:
        fixing.print_applied()
    if diff:
        text = ""
        fixing.emit_diff(output, force)
    elif form == "text":
        plans = [checked.plan for checked in results.checked.values() if shows_table]
        tables = [render_text(plan, chosen, depth) for plan in plans if plan and plan.inputs]
        verdicts = "" if quiet else _verdicts(results, omissions, is_single)
        text = "\n\n".join(filter(None, [*tables, render_findings(findings), verdicts]))
    else:
        from convplan.report.ci import FORMATS

        text = FORMATS[form](findings)
    has_verdicts = form == "text" and results.checked and not (diff or quiet)
    if not has_verdicts:
        for line in [*_partly_checked(results), *listing.omissions()]:
            echo(printable(line), err=True)
    if (text or output) and not diff:
        emit(text, output, force)
    if results.unchecked:
        raise SystemExit(2)
    failing = ("error", "warning") if strict else ("error",)
    if (diff and fixing.changed) or any(found.severity in failing for found in findings):
        raise SystemExit(1)
