"""Where results go: a terminal of any encoding, a pipe, or a file never left half written."""

import codecs
import io
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import click

from convplan.diagnostics import CallError, Diagnostic
from convplan.text import printable

PATIENCE = 0.5
"""Seconds before a progress bar appears."""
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
    codecs.register_error("convplan", _spell_in_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="convplan")


def echo(text: str = "", *, err: bool = False) -> None:
    """Print, with colour on a terminal only. A reader that has left does not change the verdict."""
    stream = sys.stderr if err else sys.stdout
    try:
        click.echo(text, file=stream)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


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
        bar.hidden = time.monotonic() < shows_from or not sys.stderr.isatty()
        bar.update(round(share * 1000) - bar.pos)

    with bar:
        yield show


def to_json(data: object) -> str:
    import json

    return json.dumps(data, indent=2)


def refuse_overwrite(path: str | None, force: bool) -> None:
    """Call this before long work whose result would have nowhere to go."""
    if path not in (None, "-") and Path(path or "").is_file() and not force:
        raise CallError(f"{path} exists; pass --force to replace it")


@contextmanager
def writing(path: str, force: bool) -> Iterator[IO[bytes]]:
    """A stream whose contents appear at `path` whole, or not at all."""
    refuse_overwrite(path, force)
    target = Path(path)
    try:
        if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
            with target.open("wb") as stream:
                yield stream
            return
        target = target.resolve()
        partial = target.with_name(f".convplan-{os.getpid()}.tmp")
        try:
            with partial.open("xb") as stream:
                yield stream
            if target.exists():
                partial.chmod(target.stat().st_mode)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise CallError(f"can't write {path}: {(error.strerror or str(error)).lower()}") from None


def emit(result: str | bytes, path: str | None = None, force: bool = False) -> None:
    """Send a result to `-o FILE`, or else to standard output."""
    if path is None or path == "-":
        if isinstance(result, bytes):
            sys.stdout.buffer.write(result)
        else:
            echo(result.removesuffix("\n"))
        return
    if isinstance(result, str):
        result = (click.unstyle(result).removesuffix("\n") + "\n").encode(errors="backslashreplace")
    with writing(path, force) as stream:
        stream.write(result)
    echo(f"wrote {printable(path)}", err=True)
