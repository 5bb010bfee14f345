"""Running a Python file as it was at a commit: in its own place, with the old texts laid over it.

A checkout in another folder would import today's code wherever the project is installed.
"""

import os
from contextlib import suppress
from pathlib import Path

from convplan.diagnostics import CallError
from convplan.project.commits import Commit
from convplan.readers.files import is_lfs_pointer, is_model_file
from convplan.readers.python_source import decoded


class EarlierCode:
    def __init__(self, commit: Commit) -> None:
        self.texts: dict[str, str] = {}
        """The old text of each file that has changed, be it code or a file of settings."""
        self._lost: set[Path] = set()
        for name in sorted(commit.changed & commit.blobs.keys()):
            path = os.path.relpath(commit.root / name)
            if (text := _old_text(commit, name)) is None:
                self._lost.add(commit.root / name)
            else:
                self.texts[path] = text

    @property
    def is_same(self) -> bool:
        return not self.texts and not self._lost

    def refuse_lost(self, files_read: set[str]) -> None:
        """Raises CallError where the old code has read today's state of a file."""
        if lost := self._lost.intersection(Path(os.path.realpath(path)) for path in files_read):
            path = os.path.relpath(min(lost))
            raise CallError(f"it reads {path}, which has changed and is no small text file")


def _old_text(commit: Commit, name: str) -> str | None:
    if is_model_file(name) and not name.endswith((".json", ".ipynb")):
        return None
    with suppress(OSError, CallError):
        content = commit.contents(name)
        if b"\0" not in content and not is_lfs_pointer(content):
            return decoded(name, content)
    return None
