"""Noticing which files are read, so that a result never replaces one of them."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

_listeners: list[set[str]] = []


def note_read(path: str) -> None:
    """For a file that another process has read for us. Python itself reports those that we open."""
    for paths in _listeners:
        paths.add(path)


@cache
def _listen() -> None:
    """An audit hook can't be removed, so only the command line may add one."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _listeners:
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & os.O_WRONLY:
                with suppress(OSError):  # the current folder is gone
                    note_read(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100

    sys.addaudithook(hear)


@contextmanager
def files_read() -> Iterator[set[str]]:
    """The paths of all that is read from now on, as they come."""
    _listen()
    _listeners.append(set())
    try:
        yield _listeners[-1]
    finally:
        _listeners.pop()
