"""`convplan rules`"""

import click

from convplan.cli.options import format_option, output_options
from convplan.cli.output import emit, to_json
from convplan.diagnostics import CallError
from convplan.text import suggest


@click.command("rules")
@click.argument("name", required=False)
@format_option("text", "json", "markdown")
@output_options
def command(name: str | None, form: str, output: str | None, force: bool) -> None:
    """List the rules, or explain one.

    \b
    Example:
      convplan rules checkerboard
    """
    from convplan.calculator.chain import Chain
    from convplan.checks.chains import check_chain
    from convplan.lint.rules import all_rules
    from convplan.network.options import Choices
    from convplan.report.findings import render_findings
    from convplan.report.grid import grid
    from convplan.report.reference import rules_page

    known = all_rules()
    if name and name.lower() not in known:
        raise CallError(f'there is no rule "{name}"; {suggest(name, known, "rules")}')
    rules = [known[name.lower()]] if name else list(known.values())
    if form == "json":
        text = to_json(
            [{"name": r.name, "severity": r.severity, "description": r.text} for r in rules]
        )
    elif form == "markdown":
        text = rules_page(rules)
    elif not name:
        rows = [[rule.name, rule.severity, rule.summary] for rule in rules]
        text = grid(["Rule", "Severity", "Meaning"], rows, ["left"] * 3)
    else:
        (rule,) = rules
        text = f"{click.style(rule.name, bold=True)} ({rule.severity})\n\n{rule.text}"
        if rule.example:
            shape, *layers = rule.example.split()
            chain = Chain(shape, tuple(layers))
            findings = check_chain(chain, Choices(select=(rule.name,))).diagnostics
            example = render_findings(found for found in findings if found.rule == rule.name)
            text += f"\n\nExample: convplan calc {rule.example}\n\n{example}"
    emit(text, output, force)
