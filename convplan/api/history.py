"""Comparing the networks of a repository with their state at a commit."""

import os
from collections.abc import Sequence
from typing import Unpack

from convplan.diagnostics import CallError
from convplan.differences.project import ProjectDiff
from convplan.lint.growth import is_growth, parse_growth
from convplan.network.opening import names_python
from convplan.network.options import (
    Choices,
    Options,
)
from convplan.project.history import compare_with
from convplan.readers.python_source import is_python_file, split_source
from convplan.spec.arguments import parse_figure
from convplan.spec.source import ZOO_PREFIX

PathLike = str | os.PathLike[str]


def diff_base(
    base: str,
    paths: PathLike | Sequence[PathLike] = ".",
    *,
    python: bool = False,
    **options: Unpack[Options],
) -> ProjectDiff:
    """What changed in the networks of some paths since HEAD branched off from a git commit.

    A limit such as `"+5%"` or `"+10k"` bounds the growth of each network. Code is run only with
    `python`: the marked files of a folder, and the Python files that are named.
    """
    given = [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    _refuse_other_sources(given)
    limits = options.get("limits") or {}
    growths = {parse_figure(f): parse_growth(f, str(v)) for f, v in limits.items() if is_growth(v)}
    options |= {"limits": {f: v for f, v in limits.items() if not is_growth(v)}}
    return compare_with(base, given, Choices.of(options), growths, python)


def _refuse_other_sources(paths: Sequence[str]) -> None:
    if not paths:
        raise CallError("give at least one file or folder")
    for path in paths:
        is_module = names_python(path) and not is_python_file(split_source(path)[0])
        if is_module or path == "-" or path.startswith(ZOO_PREFIX) or "\0" in path:
            raise CallError(f"--base compares files of the repository, and {path} is none")
