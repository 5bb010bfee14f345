"""Which specs and marked Python files depend on some changed files. No code is run to tell."""

import ast
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from convplan.diagnostics import CallError, SpecError
from convplan.network.configuration import FILE_NAMES, is_excluded
from convplan.network.marks import has_marks
from convplan.project import git
from convplan.readers.python_source import is_python_file
from convplan.spec.includes import read_regular_file, with_includes
from convplan.spec.source import decode


def deleted_files(folder: Path) -> list[Path]:
    """Since the last commit. A hook is not told of them."""
    try:
        return [folder / name for name in git.changed_since(folder, "HEAD", "--diff-filter=D")]
    except CallError:  # there is no repository, or no commit yet
        return []


class Dependents:
    """Among the files below a folder. A changed file counts as depending on itself."""

    def __init__(self, changed: Iterable[Path], folder: Path) -> None:
        self._changed = {_real(path) for path in changed}
        self._configured = [path.parent for path in self._changed if _configures(path)]
        self._files = _files_below(folder) if self._changed else []

    def specs(self) -> list[Path]:
        """These may be other programs' TOML files too."""
        files = (path for path in self._files if path.suffix.lower() == ".toml")
        return [
            path
            for path in files
            if self._is_affected(path, _included_by(path)) and not is_excluded(path)
        ]

    def marked_files(self) -> list[Path]:
        code = [path for path in self._files if is_python_file(path.name)]
        by_name: dict[str, set[Path]] = {}
        for path in {*map(_real, code), *self._changed}:
            by_name.setdefault(_name_in_code(path), set()).add(path)
        names_in = cache(_names_in)

        def used_by(path: Path) -> set[Path]:
            used, waiting = {_real(path)}, [_real(path)]
            while waiting:
                for name in names_in(waiting.pop()):
                    new = by_name.get(name, set()) - used
                    used |= new
                    waiting += [one for one in new if is_python_file(one.name)]
            return used

        return [
            path
            for path in code
            if has_marks(path) and self._is_affected(path, used_by(path)) and not is_excluded(path)
        ]

    def _is_affected(self, path: Path, used: set[Path]) -> bool:
        real = _real(path)
        if any(real.is_relative_to(folder) for folder in self._configured):
            return True
        return not self._changed.isdisjoint({real, *used})


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _files_below(folder: Path) -> list[Path]:
    try:
        return sorted(git.files_below(folder))
    except CallError:  # there is no repository
        return sorted(path for path in folder.rglob("*") if path.is_file())


def _configures(path: Path) -> bool:
    if path.name not in FILE_NAMES:
        return False
    if path.name == "convplan.toml" or not path.is_file():
        return True
    return b"convplan" in read_regular_file(str(path))


def _included_by(spec: Path) -> set[Path]:
    """With those that it asks for in vain, as far as the first that is broken."""
    included = set()

    def read(path: str) -> bytes:
        included.add(_real(Path(path)))
        return read_regular_file(path)

    with suppress(OSError, SpecError, CallError):
        content = read_regular_file(str(spec))
        if b"include" in content:
            with_includes(decode(str(spec), content), read)
    return included


def _name_in_code(path: Path) -> str:
    """How an import, or a path in a string, calls a file."""
    return path.parent.name if path.name == "__init__.py" else path.name.partition(".")[0]


def _names_in(path: Path) -> set[str]:
    """All by which this code may reach another file.

    Only a run would tell where `sys.path` leads, so a name stands for every file that has it.
    """
    try:
        tree = ast.parse(read_regular_file(str(path)))
    except (OSError, SyntaxError, ValueError):
        return set()
    texts = _imports_and_strings(tree, path)
    return {name for text in texts for name in re.split(r"[./\\:]", text)}


def _imports_and_strings(tree: ast.Module, path: Path) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.alias(name=text) | ast.Constant(value=str(text)):
                yield text
            case ast.ImportFrom(module=module, level=level):
                yield module or ""
                yield from (package.name for package in path.parents[:level])
