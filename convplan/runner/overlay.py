"""The files as the user's code sees them: the real ones, with its own changes laid over them.

A change to a file that was there before goes to a stand-in in a scratch folder, and the code reads
that from then on. What it has deleted has a stand-in that does not exist.
"""

import errno
import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from itertools import count
from pathlib import Path
from typing import Any, NoReturn

WOULD = "would "
"""How the reasons begin for which the guard on files and programs stops the code."""
_MOST_COPIED = 2**30
"""Bytes. To change a part of a file, the code needs a copy of all of it."""


class Keeps(Enum):
    """Which of the code's changes reach the real files."""

    ALL = "all"
    NEW_FILES = "new files"
    NOTHING = "nothing"


def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


class Overlay:
    """Its paths are absolute, and lead through no link."""

    def __init__(self, scratch: Path | None, keeps: Keeps, stop: Callable[[str], NoReturn]) -> None:
        """Without a `scratch` folder, a change that would need a stand-in stops the code."""
        self.keeps = keeps
        self.made: dict[Path, None] = {}
        """The real files and folders that are new, in order."""
        self.spared: dict[Path, None] = {}
        """Those that the code meant to write or delete, and that are as they were."""
        self.stand_ins: dict[Path, Path] = {}
        self.really: Callable[..., Any] = _call
        """Calls a function where the kernel lets it change real files."""
        self.caches: Sequence[Path] = ()
        """Downloads are kept in these folders, whatever else is."""
        self.stop = stop
        self._scratch = scratch
        self._numbers = count()

    def seen(self, path: Path) -> Path:
        """Where the code finds what it takes to be at this path."""
        for place in (path, *path.parents):
            if place in self.stand_ins:
                return self.stand_ins[place] / path.relative_to(place)
        return path

    def is_own(self, path: Path) -> bool:
        """Whether the code may change what is really there, since it has made that itself."""
        if self._is_scratch(path):
            return True
        is_made = any(place in self.made for place in (path, *path.parents))
        return is_made and self._keeps_new(path)

    def to_write(self, path: Path, keeps_contents: bool, may_be_real: bool = True) -> Path:
        """Where a file or a folder is to be written or made."""
        seen = self.seen(path)
        if seen.exists() and not seen.is_file():
            return seen  # a device such as /dev/null, or a folder, which can't be written
        # A stand-in may be a link to the real file that was renamed to it.
        is_real = not self._is_scratch(seen.resolve())
        if not is_real or (may_be_real and self.is_own(seen.resolve())):
            return seen
        if not self.seen(path.parent).is_dir():
            raise _missing(path)
        is_new = seen == path and not os.path.lexists(path)
        if is_new and may_be_real and self._keeps_new(path):
            self.made[path] = None
            return path
        if seen.exists() and keeps_contents and seen.stat().st_size > _MOST_COPIED:
            self.stop(f"would change {path.name}, which is too large to copy")
        stand_in = self.hide(path)
        if seen.exists() and keeps_contents:
            shutil.copyfile(seen, stand_in)
        elif seen.exists():
            stand_in.touch()
        return stand_in

    def remove(self, remove: Callable[[Path], object], path: Path) -> None:
        seen = self.seen(path)
        if not os.path.lexists(seen):
            raise _missing(path)
        if self.is_own(seen.parent.resolve() / seen.name) and not self._is_link_in_scratch(seen):
            self.really(remove, seen)
        else:
            self.hide(path)

    def rename(self, old: Path, new: Path) -> None:
        source = self.seen(old)
        if not os.path.lexists(source):
            raise _missing(old)
        if not self.seen(new.parent).is_dir():
            raise _missing(new)
        if old == new:
            return
        inside = {
            new / path.relative_to(old): stand_in
            for path, stand_in in self.stand_ins.items()
            if old in path.parents
        }
        is_free = self.is_own(new) or not os.path.lexists(new)
        if not self.is_own(source.parent.resolve() / source.name):
            self.hide(new).symlink_to(source)
            self.hide(old)
        elif source == old and self.seen(new) == new and is_free and self._keeps_new(new):
            self.really(shutil.move, old, new)
            self.made[new] = None
        else:
            self.really(shutil.move, source, self.hide(new))
        self.stand_ins |= inside

    def hide(self, path: Path) -> Path:
        """Give a path a stand-in, which does not exist yet."""
        if self._scratch is None:
            self.stop(f"would change {path}")
        folder = self._scratch / f"stand-in-{next(self._numbers)}"
        folder.mkdir()
        if path not in self.stand_ins and self.seen(path).is_dir():
            self.stand_ins = {k: v for k, v in self.stand_ins.items() if path not in k.parents}
        self.stand_ins[path] = folder / path.name
        self.spared[path] = None
        return self.stand_ins[path]

    def changed_in(self, folder: Path) -> dict[str, Path]:
        """The stand-ins of a folder's own entries, by name."""
        return {path.name: one for path, one in self.stand_ins.items() if path.parent == folder}

    def forget(self, paths: Iterable[Path]) -> None:
        """Hide the new files of an earlier run, which the code expects to make again."""
        for path in paths:
            if self.seen(path) == path and not any(map(path.is_relative_to, self.caches)):
                self.hide(path)
        self.spared.clear()

    def lay_over(self, contents: Mapping[str, bytes]) -> None:
        """Let the code find these contents at these paths, whatever is really there."""
        for path, content in contents.items():
            self.hide(Path(path)).write_bytes(content)
        self.spared.clear()

    def _keeps_new(self, path: Path) -> bool:
        return self.keeps is not Keeps.NOTHING or any(map(path.is_relative_to, self.caches))

    def _is_scratch(self, path: Path) -> bool:
        return self._scratch is not None and path.is_relative_to(self._scratch)

    def _is_link_in_scratch(self, path: Path) -> bool:
        return path.is_symlink() and self._is_scratch(path)


def _missing(path: Path) -> OSError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
