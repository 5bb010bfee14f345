"""Writing a file so that it is never left half written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from convplan.diagnostics import CallError


def unwritable(what: str, error: OSError) -> CallError:
    return CallError(f"can't write {what}: {(error.strerror or str(error)).lower()}")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A stream whose contents appear at `path` whole, or not at all. A link stays a link."""
    target = path.resolve()
    partial = target.with_name(f".convplan-{os.getpid()}.tmp")
    try:
        with partial.open("xb") as stream:
            yield stream
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
