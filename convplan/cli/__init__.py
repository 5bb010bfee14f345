"""The command line. Each command is a module here that parses, calls the API and prints.

A module imports the API inside its function, so that `--help` loads neither pydantic nor NumPy.
"""

import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

from convplan.cli.options import SCRIPT_ARGUMENTS
from convplan.cli.output import discard, prepare_streams, print_error, print_findings
from convplan.cli.repeats import StrictGroup
from convplan.diagnostics import CallError, SpecError
from convplan.text import nearest
from convplan.version import __version__

COMMANDS = {
    "check": "check",
    "report": "report",
    "calc": "calc",
    "run": "run",
    "solve": "solve",
    "new": "new",
    "import": "import_",
    "export": "export",
    "draw": "draw",
    "diff": "diff",
    "zoo": "zoo",
    "rules": "rules",
    "schema": "schema",
    "server": "server",
}
"""Each command and its module, in the order of `--help`."""


class _Commands(StrictGroup):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if not ctx.resilient_parsing and (match := nearest(cmd_name, COMMANDS)):
                ctx.fail(f"No such command {cmd_name!r}. Did you mean {match!r}?")
            return None
        command: click.Command = import_module(f"convplan.cli.{COMMANDS[cmd_name]}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """After a Python file, `--` is followed by that script's own arguments."""
        if "--" in args:
            from convplan.readers.python_source import is_python_file, is_python_source

            own = args[: args.index("--")]
            if any(is_python_file(word) or is_python_source(word) for word in own):
                args, ctx.meta[SCRIPT_ARGUMENTS] = own, args[len(own) + 1 :]
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if os.environ.get("NO_COLOR"):
            ctx.color = False
        try:
            return super().invoke(ctx)
        except SpecError as error:
            print_findings(error.diagnostics)
            ctx.exit(1)
        except CallError as error:
            print_error(str(error))
            ctx.exit(2)
        except KeyboardInterrupt:
            print_error("interrupted")
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="convplan", message="%(prog)s %(version)s")
def cli() -> None:
    """Find the shapes, costs and faults of a neural network.

    \b
    Examples:
      convplan calc 39x39x3 conv:10,k=3 pool flatten dense:10
      convplan check model.py --input 8x1x28x28
      convplan check zoo:resnet50

    The exit status is 1 if the network has an error, and 2 after a wrong call or if a file
    can't be read.
    """


def main() -> None:
    # Start-up makes many objects and no garbage, and no plugin concerns our models.
    gc.set_threshold(200_000)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    prepare_streams()
    try:
        cli(prog_name="convplan")
    except OSError as error:  # wherever it arose: --help, too, may meet a full disk
        discard(sys.stdout)
        reason = (error.strerror or str(error)).lower()
        print_error(f"{error.filename}: {reason}" if error.filename else reason)
        sys.exit(2)
    finally:
        gc.freeze()  # spares the collection at exit
