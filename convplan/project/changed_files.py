"""Which networks' files lie in some paths, at a commit and today, and which were renamed."""

import os
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from convplan.diagnostics import CallError
from convplan.network.configuration import is_excluded
from convplan.network.marks import has_marks, is_marked
from convplan.project import git
from convplan.project.commits import Commit
from convplan.project.folders import MODEL_SUFFIXES
from convplan.readers.files import is_model_file
from convplan.readers.python_source import is_python_file

_ALIKE = 0.5
"""The share of lines that a renamed spec keeps, as in git."""
_MOST_COMPARISONS = 250_000


class FilePair(NamedTuple):
    """Names from the repository's root. None is a side on which there is no such file."""

    old: str | None
    new: str | None
    is_named: bool = False  # by the caller, and not found in a folder

    @property
    def name(self) -> str:
        return self.new or self.old or ""


def names_of(commit: Commit, paths: Sequence[str]) -> list[str]:
    names = []
    for path in paths:
        name = commit.name_of(path)
        if name is None:
            raise CallError(f"{path} lies outside the repository at {commit.root}")
        names.append(name)
    return names


def is_within(name: str, folder: str) -> bool:
    return folder in (".", name) or name.startswith(f"{folder}/")


def file_pairs(commit: Commit, names: Sequence[str]) -> list[FilePair]:
    """The `names` are of files and folders."""
    old: set[str] = set()
    new: set[str] = set()
    named: set[str] = set()
    for name in names:
        path = commit.root / name
        if name in commit.blobs or commit.exists_now(name):
            named.add(name)
            continue
        then = [one for one in commit.blobs if is_within(one, name)]
        now = [one for one in commit.sparse if is_within(one, name)]
        if path.is_dir():
            now += [file.relative_to(commit.root).as_posix() for file in git.files_below(path)]
        elif not then and not now:
            raise CallError(f"there is no file {os.path.relpath(path)}, now or at that commit")
        old.update(one for one in then if _is_wanted(commit, one, name))
        new.update(one for one in now if _is_wanted(commit, one, name))
    old.update(name for name in named if name in commit.blobs)
    new.update(name for name in named | old if commit.exists_now(name))
    renames = _renames(commit, sorted(new - old))
    pairs = [FilePair(n if n in old else renames.get(n), n, n in named) for n in new]
    pairs += [FilePair(n, None, n in named) for n in old - new - set(renames.values())]
    known = [pair for pair in pairs if not any(is_within(pair.name, s) for s in commit.unknown)]
    return sorted(known, key=lambda pair: pair.name)


def _is_wanted(commit: Commit, name: str, folder: str) -> bool:
    if is_python_file(name):
        may_be_network = _has_or_had_marks(commit, name)
    else:
        may_be_network = name.lower().endswith((".toml", *MODEL_SUFFIXES))
    return may_be_network and not is_excluded(commit.root / name, commit.root / folder)


def _has_or_had_marks(commit: Commit, name: str) -> bool:
    if has_marks(commit.root / name):
        return True
    if name not in commit.changed or name not in commit.blobs:
        return False
    try:
        return is_marked(commit.contents(name))
    except OSError:
        return False


def _renames(commit: Commit, added: Sequence[str]) -> dict[str, str]:
    """The old name of each added file that has one. Git sees only the renames that are staged."""
    if not added:
        return {}
    suffixes = {PurePosixPath(name).suffix for name in added}
    gone = [
        name
        for name in sorted(commit.changed & commit.blobs.keys())
        if PurePosixPath(name).suffix in suffixes and not commit.exists_now(name)
    ]
    if not gone:
        return {}
    before = {name: _old_lines(commit, name) for name in gone}
    now = {name: _new_lines(commit, name) for name in added}
    if len(gone) * len(added) <= _MOST_COMPARISONS:
        candidates = [(old, new) for old in gone for new in added]
    else:
        by_file_name = {PurePosixPath(name).name: name for name in gone}
        found = ((by_file_name.get(PurePosixPath(new).name), new) for new in added)
        candidates = [(old, new) for old, new in found if old]
    scores = {
        (old, new): _likeness(before[old], now[new], PurePosixPath(old), PurePosixPath(new))
        for old, new in candidates
    }
    renames: dict[str, str] = {}
    taken = set()
    for old, new in sorted(scores, key=lambda pair: -scores[pair]):
        if scores[old, new] >= _ALIKE and new not in renames and old not in taken:
            renames[new] = old
            taken.add(old)
    return renames


def _likeness(before: set[bytes], now: set[bytes], old: PurePosixPath, new: PurePosixPath) -> float:
    """A file that moved to another folder under its own name is the same, however it changed."""
    shared = len(before & now) / max(len(before), len(now), 1)
    return shared + _ALIKE if old.name == new.name else shared


def _old_lines(commit: Commit, name: str) -> set[bytes]:
    """A model file has no lines, so its one line is the name of its contents."""
    if is_model_file(name):
        return {commit.blobs[name].id.encode()}
    try:
        return _lines(commit.contents(name))
    except OSError:
        return set()


def _new_lines(commit: Commit, name: str) -> set[bytes]:
    if is_model_file(name):
        return {commit.id_now(name).encode()}
    try:
        return _lines(commit.read_now(str(commit.root / name)))
    except OSError:
        return set()


def _lines(content: bytes) -> set[bytes]:
    return {line.strip() for line in content.splitlines()} - {b"", b"]", b"layers = ["}
