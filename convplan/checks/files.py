"""Writing a file so that it is never left half written, and stays the file that it was."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from convplan.diagnostics import CallError


def unwritable(what: str, error: OSError) -> CallError:
    return CallError(f"can't write {what}: {(error.strerror or str(error)).lower()}")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A stream whose contents appear at `path` whole, or not at all.

    A file that is there keeps its owner, its rights and all links to it.
    """
    target = path.resolve()
    partial = target.with_name(f".convplan-{os.urandom(4).hex()}.tmp")
    try:
        with partial.open("xb") as stream:
            yield stream
        if not target.exists() or _take_on_details(partial, target):
            partial.replace(target)
        else:
            _write_over(target, partial.read_bytes())
    finally:
        partial.unlink(missing_ok=True)


def _take_on_details(new: Path, old: Path) -> bool:
    """Whether the new file can stand for the old one in every way."""
    status, own = old.stat(), new.stat()
    if status.st_nlink > 1:
        return False
    try:
        if (own.st_uid, own.st_gid) != (status.st_uid, status.st_gid):
            os.chown(new, status.st_uid, status.st_gid)
    except PermissionError:
        return False
    shutil.copystat(old, new)
    os.utime(new)
    return True


def _write_over(target: Path, contents: bytes) -> None:
    """The file grows first, so that a full disk shows before anything is lost."""
    size = target.stat().st_size
    try:
        with target.open("ab") as stream:
            stream.write(contents[size:])
    except OSError:
        os.truncate(target, size)
        raise
    with target.open("r+b") as stream:
        stream.write(contents)
        stream.truncate()
