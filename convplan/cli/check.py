"""`convplan check`"""

from typing import TYPE_CHECKING

import click

from convplan.cli.options import depth_option, spec_argument, spec_options
from convplan.cli.output import echo

if TYPE_CHECKING:
    from convplan.api.loading import Options


@click.command("check")
@spec_argument
@depth_option
@spec_options
def command(spec: str, depth: int | None, options: "Options") -> None:
    """Find what is wrong with a spec.

    \b
    Example:
      convplan check zoo:lenet5
    """
    from convplan.api.planning import check
    from convplan.report.findings import render_findings, verdict
    from convplan.report.table import render_text

    checked = check(spec, **options)
    if checked.plan:
        echo(render_text(checked.plan, depth=depth) + "\n")
    if checked.diagnostics:
        echo(render_findings(checked.diagnostics) + "\n")
    echo(verdict(checked.diagnostics))
    raise SystemExit(0 if checked.ok else 1)
