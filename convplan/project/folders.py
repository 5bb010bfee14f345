"""Checking many files, so that one bad file does not stop the others."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from convplan.checks.checked import Checked
from convplan.diagnostics import CallError, SpecError
from convplan.network.configuration import is_excluded, sound_configuration_in
from convplan.network.marks import has_marks
from convplan.network.models import ModelNetwork
from convplan.network.opening import (
    Network,
    names_python,
    open_network,
)
from convplan.network.options import Choices
from convplan.network.specs import SpecNetwork
from convplan.readers.python_source import is_python_file
from convplan.spec.recognise import could_be_spec, is_block_file, is_spec, is_spec_with_bad_syntax
from convplan.spec.source import unreadable
from convplan.text import count, some_of

MODEL_SUFFIXES = (".onnx", ".keras", ".tflite", ".h5", ".hdf5")

Checker = Callable[[Network | str], Checked]
"""What is done with each network that has been read: it is checked, and perhaps fixed first.

Python is given by its name, since a file may stand for several networks.
"""


@dataclass
class Listing:
    """What stands in and below some paths."""

    files: dict[str, bool] = field(default_factory=dict)  # each, and whether it was named itself
    models: list[str] = field(default_factory=list)  # in a folder; they are read only if named
    marked: list[str] = field(default_factory=list)  # Python files in a folder that are not run
    left_out: dict[str, str] = field(default_factory=dict)  # other paths, each with the reason
    unreadable: dict[str, CallError] = field(default_factory=dict)  # folders

    def omissions(self) -> list[str]:
        """In words, all that may hold a network and is not among the `files`."""
        omissions = []
        if self.models:
            models = f"{count(len(self.models), 'model file')} ({some_of(self.models)})"
            omissions.append(f"left out {models}: name a model to check it")
        if self.marked:
            files = f"{count(len(self.marked), 'marked Python file')} ({some_of(self.marked)})"
            omissions.append(f"left out {files}: --python runs them")
        return omissions + [f"left out {path}: {reason}" for path, reason in self.left_out.items()]


def is_folder(path: str) -> bool:
    """A path that can't be looked at counts as a file, and reading it then says why."""
    return path != "-" and os.path.isdir(path)  # noqa: PTH112  (Path.is_dir would raise)


def list_files(paths: Iterable[str], runs_python: bool = False) -> Listing:
    """A folder's marked Python files are among the `files` only if `runs_python`."""
    listing = Listing()
    visited: set[Path] = set()
    for path in paths:
        if is_folder(path):
            _add_folder(listing, Path(path), visited)
        else:
            listing.files[path] = True
    named = {Path(path) for path in listing.files}
    listing.models = [path for path in listing.models if Path(path) not in named]
    listing.marked = [path for path in listing.marked if Path(path) not in named]
    if runs_python:
        listing.files |= dict.fromkeys(listing.marked, False)
        listing.marked = []
    return listing


def _add_folder(listing: Listing, top: Path, visited: set[Path]) -> None:
    """Add all that is below `top`. Links are followed, and no folder is read twice."""
    above = Path(os.path.realpath(top)).parents
    waiting, found = [top], []
    while waiting:
        folder = waiting.pop()
        real = Path(os.path.realpath(folder))
        if real in above:
            listing.left_out[str(folder)] = f"it links to a folder above {top}"
        elif real not in visited:
            visited.add(real)
            try:
                folders, files = _contents(folder)
            except OSError as error:
                listing.unreadable[str(folder)] = unreadable(str(folder), error)
                continue
            # Links come last, so that a folder which is also linked goes by its own name.
            waiting[:0] = [path for path in folders if path.is_symlink()]
            waiting += [path for path in folders if not path.is_symlink()]
            found += files
    for file in sorted(found):
        _add_file(listing, file)


def _contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """The folders in a folder, and everything else, but for what the project excludes."""
    folders, files = [], []
    configuration = sound_configuration_in(folder)
    for path in sorted(folder.iterdir()):
        if configuration.excludes(path):
            continue
        if path.is_dir():
            folders.append(path)
        else:
            files.append(path)
    return folders, files


def _add_file(listing: Listing, file: Path) -> None:
    name = file.name.lower()
    if name.endswith(MODEL_SUFFIXES):
        listing.models.append(str(file))
    elif name.endswith(".toml") and file.exists() and not file.is_file():
        listing.left_out[str(file)] = "it is not a regular file"  # reading a pipe could hang
    elif name.endswith(".toml"):
        listing.files.setdefault(str(file), False)
    elif is_python_file(file.name) and file.is_file():
        if has_marks(file):
            listing.marked.append(str(file))
    elif file.is_symlink() and not file.exists():
        listing.left_out[str(file)] = "it is a broken link"


def check_files(
    listing: Listing, choices: Choices, check: Checker, only_specs: bool = False
) -> Iterator[tuple[str, Checked | CallError | None]]:
    """The result for each path; None for a TOML file that is not a spec."""
    yield from listing.unreadable.items()
    block_files: list[SpecNetwork] = []
    for path, is_named in listing.files.items():
        try:
            result = _check_file(path, is_named, choices, check, only_specs)
        except CallError as error:
            yield path, error
            continue
        if isinstance(result, SpecNetwork):
            block_files.append(result)
        else:
            yield path, result
    # These come last, since the fixes of the specs that include them may change them.
    for network in block_files:
        try:
            yield network.path, check(network)
        except CallError as error:
            yield network.path, error


def _check_file(
    path: str, is_named: bool, choices: Choices, check: Checker, only_specs: bool
) -> Checked | SpecNetwork | None:
    """A file of blocks is returned as it is, to be checked later."""
    if only_specs and is_named and is_excluded(Path(path)):
        return None  # a hook names every changed file, whether or not it is meant
    if names_python(path):
        if only_specs and is_python_file(path) and not has_marks(Path(path)):
            return None
        return check(path)
    try:
        network = open_network(path, choices)
    except SpecError as error:
        if only_specs and path.lower().endswith(".toml") and not is_spec_with_bad_syntax(path):
            return None
        return Checked(error.diagnostics, None)
    if isinstance(network, ModelNetwork):
        return check(network)
    if is_block_file(network.written.data):
        if is_named and not only_specs and (choices.sizes or choices.vars or choices.variant):
            raise CallError(f"{path} has only blocks; --input, --set and --variant need a spec")
        return network
    if only_specs and not is_spec(network.written.data):
        return None
    if not is_named and not could_be_spec(network.written.data):
        return None
    return check(network)
