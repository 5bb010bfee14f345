"""`convplan zoo`"""

import click

from convplan.cli.options import format_option, output_options
from convplan.cli.output import emit, to_json
from convplan.diagnostics import CallError


@click.command("zoo")
@click.argument("name", required=False)
@format_option("text", "json", "markdown", "toml")
@output_options
def command(name: str | None, form: str, output: str | None, force: bool) -> None:
    """List the bundled specs, or print one to start from.

    zoo:NAME works wherever a spec's path does.

    \b
    Examples:
      convplan zoo
      convplan zoo resnet18 -o my_net.toml
    """
    from convplan.api.planning import zoo
    from convplan.report.grid import grid
    from convplan.spec.source import ZOO_PREFIX, read

    if name and form not in ("text", "toml"):
        raise CallError(f"a spec is TOML; for its figures, use report zoo:{name} --format {form}")
    if not name and form == "toml":
        raise CallError("name the spec to write, as in: convplan zoo resnet18")
    if name:
        emit(read(ZOO_PREFIX + name.removeprefix(ZOO_PREFIX)).text or "", output, force)
    elif form == "json":
        listing = [
            {"name": name, "description": plan.description, "totals": plan.totals.to_json()}
            for name, plan in zoo().items()
        ]
        emit(to_json(listing), output, force)
    else:
        rows = [
            [name, str(x), x.layout, f"{plan.totals.params:,}", f"{plan.totals.macs:,}"]
            for name, plan in zoo().items()
            for x in list(plan.inputs.values())[:1]
        ]
        headers, aligns = (
            ["Name", "Input", "Layout", "Params", "MACs"],
            ["left", "right", "left", "right", "right"],
        )
        emit(grid(headers, rows, aligns, form), output, force)
