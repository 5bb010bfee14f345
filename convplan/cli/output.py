"""Where results go: a terminal of any encoding, a pipe, or a file never left half written."""

import codecs
import io
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TextIO

import click

from convplan.checks.files import replacing, unwritable
from convplan.diagnostics import CallError, Diagnostic
from convplan.files_read import files_read
from convplan.text import printable, quoted

PATIENCE = 0.5
"""Seconds before a progress bar appears."""
_FILES_READ = "convplan.files_read"
_ASCII = dict(zip("×−─│├└", "x--|+`", strict=True)) | {
    "→": "->",
    "…": "...",
    "≤": "<=",
    "≥": ">=",
    "⌊": "floor(",
    "⌈": "ceil(",
    "⌋": ")",
    "⌉": ")",
}


def _spell_in_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    failed = error.object[error.start : error.end]
    return "".join(_ASCII.get(c) or ascii(c)[1:-1] for c in failed), error.end


def prepare_streams() -> None:
    """Files and pipes get UTF-8. A terminal keeps its encoding, with ASCII for what that lacks."""
    codecs.register_error("convplan", _spell_in_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="convplan")


def discard(stream: TextIO | None) -> None:
    """Drop what a stream still holds, which Python would try to write again at exit."""
    if stream is not None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def is_terminal(stream: TextIO | None) -> bool:
    """Python has None for a standard stream that was closed."""
    return stream is not None and stream.isatty()


def echo(text: str | bytes = "", *, err: bool = False) -> None:
    """Print, with colour on a terminal only. Raises CallError where a result would be lost.

    A reader that has left, or a remark that can't be shown, does not change the verdict.
    """
    stream = sys.stderr if err else sys.stdout
    if stream is None:
        if err:
            return
        raise CallError("can't write to standard output: it is closed")
    try:
        click.echo(text, file=stream, nl=isinstance(text, str))
    except OSError as error:
        discard(stream)
        if not err and not isinstance(error, BrokenPipeError):
            raise unwritable("to standard output", error) from None


def print_error(message: str) -> None:
    echo(f"{click.style('error', fg='red', bold=True)}: {printable(message)}", err=True)


def print_findings(diagnostics: Sequence[Diagnostic]) -> None:
    from convplan.report.findings import render_findings

    if diagnostics:
        echo(render_findings(diagnostics), err=True)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """A function of the share done, which draws a bar on a terminal once the work proves long."""
    shows_from = time.monotonic() + PATIENCE
    bar = click.progressbar(length=1000, label=label, file=sys.stderr, hidden=True)

    def show(share: float) -> None:
        bar.hidden = time.monotonic() < shows_from or not is_terminal(sys.stderr)
        bar.update(round(share * 1000) - bar.pos)

    with bar:
        yield show


def to_json(data: object) -> str:
    import json

    return json.dumps(data, indent=2)


def refuse_overwrite(path: str | None, force: bool) -> None:
    """Call this before long work whose result would have nowhere to go."""
    if path is None or path == "-":
        return
    if not path or path.endswith(("/", os.sep)):
        raise CallError(f"can't write {quoted(path)}: give the name of a file")
    if Path(path).is_file() and not force:
        raise CallError(f"{path} exists; pass --force to replace it")


def refuse_inputs(path: str | None, inputs: Iterable[str]) -> None:
    """A result never replaces a file that it is made from, under any name or with --force."""
    if path is None or path == "-" or not Path(path).is_file():
        return
    target = Path(path).stat()
    for name in (name for name in inputs if "\0" not in name):
        for file in (name, name.rpartition(":")[0]):  # as in model.py:Net
            with suppress(OSError):
                status = os.fstat(0) if file == "-" else Path(file).stat()
                if os.path.samestat(status, target):
                    raise CallError(
                        f"{path} is an input of this command, which not even --force replaces; "
                        "write to another file"
                    )


def protect_inputs(path: str | None, named: Iterable[str]) -> None:
    """Refuse `path` now if it is among the `named`, and when writing if it has been read."""
    refuse_inputs(path, named)
    if path is not None and Path(path).is_file():
        context = click.get_current_context()
        context.meta[_FILES_READ] = context.with_resource(files_read())


@contextmanager
def writing(path: str, force: bool) -> Iterator[IO[bytes]]:
    """A stream whose contents appear at `path` whole, or not at all."""
    refuse_overwrite(path, force)
    refuse_inputs(path, list(click.get_current_context().meta.get(_FILES_READ, ())))
    target = Path(path)
    try:
        with suppress(FileNotFoundError):
            target.stat()  # raises for a loop of links, which exists() takes for a missing file
        if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
            with target.open("wb") as stream:
                yield stream
            return
        with replacing(target) as stream:
            yield stream
    except OSError as error:
        raise unwritable(path, error) from None


def emit(result: str | bytes, path: str | None = None, force: bool = False) -> None:
    """Send a result to `-o FILE`, or else to standard output."""
    if path is None or path == "-":
        echo(result if isinstance(result, bytes) else result.removesuffix("\n"))
        return
    if isinstance(result, str):
        result = (click.unstyle(result).removesuffix("\n") + "\n").encode(errors="backslashreplace")
    with writing(path, force) as stream:
        stream.write(result)
    echo(f"wrote {printable(path)}", err=True)
