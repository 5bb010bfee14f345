"""`convplan server`"""

from importlib.util import find_spec

import click

from convplan.diagnostics import CallError


@click.command("server")
# Many editors pass this to every language server. It names the only transport that there is.
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)
def command() -> None:
    """Run the language server, on standard input and output.

    An editor starts it, and then shows findings, fixes and shapes as you type. It runs marked
    Python files only where the editor's initialisation options have {"python": true}.

    \b
    Example:
      convplan server
    """
    if find_spec("pygls") is None:
        raise CallError("this needs pygls, which is not installed: pip install 'convplan[server]'")
    from convplan.server.handlers import serve

    raise SystemExit(serve())
