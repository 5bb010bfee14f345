"""Telling how a shape without a layout was read, or how it could be."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from convplan.cli.output import echo, print_error
from convplan.text import dims, printable

if TYPE_CHECKING:
    from convplan.spec.layouts import Reading


def tell_reading(typed: str, reading: "Reading", *, err: bool) -> None:
    """Say which layout was taken, unless the user gave it."""
    from convplan.spec.layouts import has_layout

    if not has_layout(typed):
        echo(f"Read {dims(reading.dims)} as {reading.layout}: {reading.in_words}.", err=err)


@contextmanager
def listing_readings() -> Iterator[None]:
    """Answer an ambiguous shape with the running command once for each reading, and exit."""
    from convplan.spec.layouts import AmbiguousShape

    try:
        yield
    except AmbiguousShape as error:
        context = click.get_current_context()
        print_error(f"{error.problem}; add the layout that you mean")
        for reading in error.readings:
            echo(f"  for {reading.in_words}:", err=True)
            echo(f"    {_command_with(context, str(reading))}", err=True)
        context.exit(2)


def _command_with(context: click.Context, shape: str) -> str:
    """The command as it was given, with another shape."""
    arguments, options = [], []
    for parameter in context.command.params:
        name = parameter.name or ""
        if context.get_parameter_source(name) is not ParameterSource.COMMANDLINE:
            continue
        given = shape if name == "shape" else context.params[name]
        values = given if isinstance(given, tuple) else [given]
        for value in values:
            if isinstance(parameter, click.Argument):
                arguments.append(str(value))
            elif value is True:
                options.append(parameter.opts[0])
            else:
                options += [parameter.opts[0], str(value)]
    command = shlex.join(["convplan", context.info_name or "", *arguments, *options])
    return "\n".join(map(printable, command.split("\n")))
