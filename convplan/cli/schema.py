"""`convplan schema`"""

import click

from convplan.cli.options import format_option, output_options
from convplan.cli.output import emit, to_json


@click.command("schema")
@format_option("json", "markdown")
@output_options
def command(form: str, output: str | None, force: bool) -> None:
    """Print the JSON Schema of a spec, for editors.

    With --format markdown it prints the reference of all kinds of layer.

    \b
    Example:
      convplan schema -o convplan.schema.json
    """
    from convplan.report.reference import layers_page
    from convplan.spec.schema import schema

    emit(to_json(schema()) if form == "json" else layers_page(), output, force)
