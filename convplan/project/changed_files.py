"""Which networks' files lie in some paths, at a commit and today, and which were renamed."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from convplan.diagnostics import CallError
from convplan.network.configuration import is_excluded
from convplan.project.commits import Commit
from convplan.project.folders import MODEL_SUFFIXES
from convplan.readers.files import is_model_file
from convplan.spec.includes import read_regular_file

_ALIKE = 0.5
"""The share of lines that a renamed spec keeps, as in git."""
_MOST_COMPARISONS = 250_000


class FilePair(NamedTuple):
    """Names from the repository's root. None is a side on which there is no such file."""

    old: str | None
    new: str | None
    is_named: bool = False  # by the caller, and not found in a folder


def file_pairs(commit: Commit, paths: Sequence[str]) -> list[FilePair]:
    old: set[str] = set()
    new: set[str] = set()
    named: set[str] = set()
    for path in paths:
        name = commit.name_of(path)
        if name is None:
            raise CallError(f"{path} lies outside the repository at {commit.root}")
        below = [one for one in commit.blobs if name == "." or one.startswith(f"{name}/")]
        if below or Path(path).is_dir():
            old.update(one for one in below if _is_wanted(commit, one, name))
            new.update(one for one in commit.names_now([name]) if _is_wanted(commit, one, name))
        elif name in commit.blobs or Path(path).is_file():
            named.add(name)
        else:
            raise CallError(f"there is no file {path}, now or at that commit")
    old.update(name for name in named if name in commit.blobs)
    new.update(name for name in named | old if (commit.root / name).is_file())
    renames = _renames(commit, sorted(new - old))
    pairs = [FilePair(n if n in old else renames.get(n), n, n in named) for n in new]
    pairs += [FilePair(n, None, n in named) for n in old - new - set(renames.values())]
    return sorted(pairs, key=lambda pair: pair.new or pair.old or "")


def _may_be_network(name: str) -> bool:
    return name.lower().endswith((".toml", *MODEL_SUFFIXES))


def _is_wanted(commit: Commit, name: str, folder: str) -> bool:
    return _may_be_network(name) and not is_excluded(commit.root / name, commit.root / folder)


def _renames(commit: Commit, added: Sequence[str]) -> dict[str, str]:
    """The old name of each added file that has one. Git sees only the renames that are staged."""
    if not added:
        return {}
    suffixes = {PurePosixPath(name).suffix for name in added}
    gone = [
        name
        for name in commit.blobs
        if PurePosixPath(name).suffix in suffixes and not os.path.lexists(commit.root / name)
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
        return _lines(read_regular_file(str(commit.root / name)))
    except OSError:
        return set()


def _lines(content: bytes) -> set[bytes]:
    return {line.strip() for line in content.splitlines()} - {b"", b"]", b"layers = ["}
