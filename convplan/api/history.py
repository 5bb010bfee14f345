"""Comparing the networks of a repository with their state at a commit."""

import os
from collections.abc import Sequence
from typing import Unpack

from convplan.diagnostics import CallError
from convplan.diff.project import ProjectDiff
from convplan.files_read import note_read
from convplan.lint.growth import is_growth, parse_growth
from convplan.network.opening import (
    names_python,
)
from convplan.network.options import (
    Choices,
    Options,
)
from convplan.project.changed_files import file_pairs
from convplan.project.commits import Commit
from convplan.project.comparison import Comparison
from convplan.spec.arguments import parse_figure
from convplan.spec.source import ZOO_PREFIX

PathLike = str | os.PathLike[str]


def diff_base(
    base: str, paths: PathLike | Sequence[PathLike] = ".", **options: Unpack[Options]
) -> ProjectDiff:
    """What changed in the specs, variants and model files of some paths since a git commit.

    A limit such as `"+5%"` or `"+10k"` bounds the growth of each network. No Python code is run.
    """
    given = [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    _refuse_other_sources(given, options)
    limits = options.get("limits") or {}
    growths = {parse_figure(f): parse_growth(f, str(v)) for f, v in limits.items() if is_growth(v)}
    options |= {"limits": {f: v for f, v in limits.items() if not is_growth(v)}}
    choices = Choices.of(options)
    commit = Commit(base, given[0])
    comparison = Comparison(commit, choices, growths)
    pairs = file_pairs(commit, given)
    for name in filter(None, (pair.new for pair in pairs)):
        note_read(str(commit.root / name))  # git may read it in our place
    networks = [one for pair in pairs for one in comparison.changes(pair)]
    comparison.refuse_unused_options()
    if not networks:
        raise CallError(f"no spec or model file found in {', '.join(given)}, now or at {base}")
    return ProjectDiff(base=base, commit=commit.id, networks=tuple(networks))


def _refuse_other_sources(paths: Sequence[str], options: Options) -> None:
    if not paths:
        raise CallError("give at least one file or folder")
    if options.get("arguments"):
        raise CallError("--base never runs Python code, so there is nothing for --arg")
    for path in paths:
        if names_python(path) or path.lower().endswith(".py"):
            raise CallError(f"--base never runs Python code; export {path} to a model file")
        if path == "-" or path.startswith(ZOO_PREFIX) or "\0" in path:
            raise CallError(f"--base compares files of the repository, and {path} is none")
