"""Comparing all the networks of some paths with a commit, and naming what is left out."""

import os
from collections.abc import Iterator, Mapping, Sequence

from convplan.diagnostics import CallError, Diagnostic
from convplan.differences.project import NetworkChange, ProjectDiff
from convplan.files_read import note_read
from convplan.lint.growth import Growth
from convplan.network.opening import names_python
from convplan.network.options import Choices
from convplan.project.changed_files import file_pairs, is_within, names_of
from convplan.project.commits import Commit
from convplan.project.comparison import Comparison
from convplan.project.folders import Listing
from convplan.readers.python_source import is_python_file, split_source


def compare_with(
    base: str,
    sources: Sequence[str],
    choices: Choices,
    growths: Mapping[str, Growth],
    runs_python: bool,
) -> ProjectDiff:
    """A source is a file, a folder or `file.py:NAME`."""
    paths_and_models = [split_source(one) if names_python(one) else (one, "") for one in sources]
    paths = [path for path, _ in paths_and_models]
    if not runs_python and (choices.arguments or any(map(is_python_file, paths))):
        raise CallError("without --python, --base never runs Python code")
    commit = Commit(base, paths[0])
    names = names_of(commit, paths)
    models: dict[str, list[str]] = {}  # those that are named in each file
    for name, (_, model) in zip(names, paths_and_models, strict=True):
        models.setdefault(name, []).append(model)
    comparison, listing = Comparison(commit, choices, growths), Listing()
    networks: list[NetworkChange] = []
    for pair in file_pairs(commit, names):
        path = os.path.relpath(commit.root / pair.name)
        if pair.new:
            note_read(path)  # git may read it in our place
        if not is_python_file(pair.name):
            networks += comparison.changes(pair)
        elif pair.new in commit.sparse:
            listing.left_out[path] = "it lies outside the sparse checkout"
        elif runs_python:
            for model in models.get(pair.name, [""]):
                networks += comparison.python_changes(pair, model)
        else:
            listing.marked.append(path)
    networks += _unknown_submodules(commit, names)
    for name in commit.absent_submodules:
        if _overlaps(name, names):
            path = os.path.relpath(commit.root / name)
            listing.left_out[path] = "this submodule is not checked out, and has not changed"
    comparison.refuse_unused_options()
    if not networks:
        message = f"no spec or model file found in {', '.join(sources)}, now or at {base}"
        raise CallError("; ".join([message, *listing.omissions()]))
    return ProjectDiff(base, commit.id, tuple(networks), tuple(listing.omissions()))


def _overlaps(folder: str, names: Sequence[str]) -> bool:
    return any(is_within(folder, name) or is_within(name, folder) for name in names)


def _unknown_submodules(commit: Commit, names: Sequence[str]) -> Iterator[NetworkChange]:
    for name, reason in commit.unknown.items():
        if _overlaps(name, names):
            path = os.path.relpath(commit.root / name)
            error = Diagnostic("not-checked", f"this submodule {reason}", path=path)
            yield NetworkChange(path=path, status="not compared", errors=(error,))
