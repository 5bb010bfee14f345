"""The files of a git repository as they were at a commit. Nothing is checked out or changed."""

import errno
import os
import posixpath
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

from convplan.diagnostics import CallError
from convplan.spec.includes import read_regular_file
from convplan.spec.source import MAX_BYTES
from convplan.text import quoted

_LINK_MODE = "120000"
_MOST_LINKS = 40


class _Blob(NamedTuple):
    mode: str
    id: str
    size: int


def _git(folder: Path, *words: str, into: IO[bytes] | None = None) -> bytes:
    """Raises CallError with git's own reason."""
    command = ["git", "--literal-pathspecs", "-c", "core.fsmonitor=false", *words]
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=into or subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except FileNotFoundError:
        raise CallError("--base needs git, which is not installed") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise CallError(f"git: {reason.removeprefix('fatal: ')}")
    return done.stdout


def _records(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


class Commit:
    """A commit of the repository that a path lies in. A `name` is a path from its root."""

    def __init__(self, ref: str, path: str) -> None:
        real = Path(os.path.realpath(path))
        folder = next(above for above in (real, *real.parents) if above.is_dir())
        root = _git(folder, "rev-parse", "--show-toplevel").removesuffix(b"\n")
        self.root = Path(os.fsdecode(root)).resolve()
        self.id = self._resolve(ref)
        self.blobs: dict[str, _Blob] = {}
        for record in _records(_git(self.root, "ls-tree", "-r", "-l", "-z", self.id)):
            about, _, name = record.partition("\t")
            mode, kind, blob, size = about.split()
            if kind == "blob" and size.isdigit():
                self.blobs[name] = _Blob(mode=mode, id=blob, size=int(size))

    def _resolve(self, ref: str) -> str:
        try:
            # The first call keeps a ref such as ":/words" apart from the suffix of the second.
            found = _git(self.root, "rev-parse", "--verify", "--end-of-options", ref)
            peeled = f"{found.decode().strip()}^{{commit}}"
            return _git(self.root, "rev-parse", "--verify", peeled).decode().strip()
        except (CallError, ValueError):
            advice = "in a shallow clone, fetch it first"
            raise CallError(f"the repository has no commit {quoted(ref)}; {advice}") from None

    def name_of(self, path: str) -> str | None:
        """None for a path outside the repository."""
        real = Path(os.path.realpath(path))
        return real.relative_to(self.root).as_posix() if real.is_relative_to(self.root) else None

    def names_now(self, folders: Sequence[str]) -> list[str]:
        """The files below some folders today, tracked or not, but for those that git ignores."""
        listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        names = _records(_git(self.root, *listing, "--", *folders))
        return [name for name in names if (self.root / name).is_file()]

    def id_now(self, name: str) -> str:
        """What a file's blob would be called if it were committed as it is today."""
        return _git(self.root, "hash-object", "--", name).decode().strip()

    def target(self, name: str) -> str:
        """The file that a name led to, through links. Raises OSError."""
        for _ in range(_MOST_LINKS):
            if name not in self.blobs:
                break
            if self.blobs[name].mode != _LINK_MODE:
                return name
            link = os.fsdecode(_git(self.root, "cat-file", "blob", self.blobs[name].id))
            name = posixpath.normpath(posixpath.join(posixpath.dirname(name), link))
        raise OSError(errno.ENOENT, "that commit has no such file")

    def read(self, path: str) -> bytes:
        """A spec's or an included file's contents. Outside the repository they are today's."""
        name = self.name_of(path)
        return read_regular_file(path) if name is None else self.contents(name)

    def contents(self, name: str) -> bytes:
        blob = self.blobs[self.target(name)]
        if blob.size > MAX_BYTES:
            raise OSError(errno.EFBIG, "the file is over 16 MiB")
        return _git(self.root, "cat-file", "blob", blob.id)

    def copy(self, name: str, destination: Path) -> None:
        """Write a file as a checkout would, so that one in Git LFS is the model itself."""
        with destination.open("wb") as stream:
            _git(self.root, "cat-file", "--filters", f"{self.id}:{self.target(name)}", into=stream)
