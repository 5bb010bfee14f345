"""The files of a git repository as they were at a commit. Nothing is checked out or changed."""

import errno
import os
import posixpath
import shutil
from pathlib import Path
from typing import NamedTuple

from convplan.diagnostics import CallError
from convplan.project import git
from convplan.spec.includes import read_regular_file
from convplan.spec.source import MAX_BYTES
from convplan.text import quoted

_LINK_MODE = "120000"
_SUBMODULE_MODE = "160000"
_MOST_LINKS = 40


class Blob(NamedTuple):
    """A file's contents as git keeps them."""

    repository: Path  # the root, or a submodule
    name: str  # from there
    mode: str
    id: str

    @property
    def is_link(self) -> bool:
        return self.mode == _LINK_MODE

    def read(self) -> bytes:
        """A partial clone fetches it only now. Raises OSError."""
        try:
            content = git.git(self.repository, "cat-file", "blob", self.id)
        except CallError as error:
            raise OSError(errno.EIO, str(error)) from None
        if len(content) > MAX_BYTES:
            raise OSError(errno.EFBIG, "the file is over 16 MiB")
        return content

    def copy(self, destination: Path) -> None:
        """Write it as a checkout would, so that one in Git LFS is the model itself."""
        with destination.open("wb") as stream:
            words = ["cat-file", "--filters", f"--path={self.name}", self.id]
            git.git(self.repository, *words, into=stream)


class Commit:
    """What HEAD is compared with, submodules and all. A `name` is a path from the `root`."""

    def __init__(self, ref: str, path: str) -> None:
        """The repository is the one that `path` lies in."""
        self.root = _root_for(path)
        self.id = _fork_point(self.root, _resolve(self.root, ref))
        self.blobs: dict[str, Blob] = {}
        self.changed: set[str] = set()
        """The files that may be different today, or gone."""
        self.sparse: dict[str, Blob] = {}
        """Today's files that a sparse checkout leaves out."""
        self.absent_submodules: list[str] = []
        """Those that are not checked out, and are at the same commit as then."""
        self.unknown: dict[str, str] = {}
        """The submodules that can't be compared, each with the reason."""
        self._add(self.root, self.id)

    def _add(self, repository: Path, commit: str) -> None:
        def named(name: str) -> str:
            return (repository / name).relative_to(self.root).as_posix()

        submodules_then, submodules_now = {}, {}
        for record in git.records(repository, "ls-tree", "-r", commit):
            about, _, name = record.partition("\t")
            mode, _, blob = about.split()
            if mode == _SUBMODULE_MODE:
                submodules_then[name] = blob
            else:
                self.blobs[named(name)] = Blob(repository, name, mode, blob)
        self.changed.update(map(named, git.changed_since(repository, commit)))
        for record in git.records(repository, "ls-files", "--stage", "-v"):
            about, _, name = record.partition("\t")
            tag, mode, blob, _ = about.split()
            if mode == _SUBMODULE_MODE:
                submodules_now[name] = blob
            elif tag.upper() == "S" and not os.path.lexists(repository / name):
                self.sparse[named(name)] = Blob(repository, name, mode, blob)
            elif tag != "H":  # git has been told not to look at it
                self.changed.add(named(name))
        for name, now in submodules_now.items():
            self._add_submodule(named(name), submodules_then.get(name), now)

    def _add_submodule(self, name: str, then: str | None, now: str) -> None:
        if not git.is_checked_out(self.root / name):
            if then == now:
                self.absent_submodules.append(name)
            else:
                self.unknown[name] = "has changed and is not checked out; run git submodule update"
        elif then:
            try:
                self._add(self.root / name, then)
            except CallError:
                self.unknown[name] = f"lacks its earlier commit; run git fetch origin {then} in it"

    def name_of(self, path: str) -> str | None:
        """None for a path outside the repository."""
        real = Path(os.path.realpath(path))
        return real.relative_to(self.root).as_posix() if real.is_relative_to(self.root) else None

    def exists_now(self, name: str) -> bool:
        return name in self.sparse or (self.root / name).is_file()

    def id_now(self, name: str) -> str:
        """What a file's blob would be called if it were committed as it is today."""
        if name in self.sparse:
            return self.sparse[name].id
        path = self.root / name
        return git.line(path.parent, "hash-object", "--", path.name)

    def target(self, name: str) -> str:
        """The file that a name led to, through links. Raises OSError."""
        for _ in range(_MOST_LINKS):
            if name not in self.blobs:
                break
            if not self.blobs[name].is_link:
                return name
            link = os.fsdecode(self.blobs[name].read())
            name = posixpath.normpath(posixpath.join(posixpath.dirname(name), link))
        raise OSError(errno.ENOENT, "that commit has no such file")

    def read(self, path: str) -> bytes:
        """A spec's or an included file's contents then."""
        # Today's links may lead elsewhere, so they count only where the plain path is unknown.
        plain = Path(os.path.relpath(path, self.root)).as_posix()
        name = plain if plain in self.blobs else self.name_of(path)
        if name is None:
            raise OSError(errno.ENOENT, "it lies outside the repository, so its past is not known")
        return self.contents(name)

    def read_now(self, path: str) -> bytes:
        """The same today."""
        name = self.name_of(path)
        if name in self.sparse:
            return self.sparse[name].read()
        return read_regular_file(path)

    def contents(self, name: str) -> bytes:
        name = self.target(name)
        if self._is_still_there(name):
            return read_regular_file(str(self.root / name))
        return self.blobs[name].read()

    def copy(self, name: str, destination: Path) -> None:
        name = self.target(name)
        if self._is_still_there(name):
            shutil.copyfile(self.root / name, destination)
        else:
            self.blobs[name].copy(destination)

    def _is_still_there(self, name: str) -> bool:
        return name not in self.changed and name not in self.sparse


def _root_for(path: str) -> Path:
    """A path in a submodule belongs to the repository around it, if the caller stands there."""
    real = Path(os.path.realpath(path))
    folder = next(above for above in (real, *real.parents) if above.is_dir())
    root = Path(git.line(folder, "rev-parse", "--show-toplevel")).resolve()
    while not Path.cwd().resolve().is_relative_to(root):
        around = git.line(root, "rev-parse", "--show-superproject-working-tree")
        if not around:
            break
        root = Path(around).resolve()
    return root


def _resolve(root: Path, ref: str) -> str:
    try:
        # The first call keeps a ref such as ":/words" apart from the suffix of the second.
        found = git.line(root, "rev-parse", "--verify", "--end-of-options", ref)
        return git.line(root, "rev-parse", "--verify", f"{found}^{{commit}}")
    except (CallError, ValueError):
        advice = "in a shallow clone, fetch it first"
        raise CallError(f"the repository has no commit {quoted(ref)}; {advice}") from None


def _fork_point(root: Path, commit: str) -> str:
    """What happened on the other branch since is no change of ours. A shallow clone may lack it."""
    try:
        return git.line(root, "merge-base", commit, "HEAD")
    except CallError:
        return commit
