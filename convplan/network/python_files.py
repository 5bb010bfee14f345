"""Which models `file.py` or `file.py:NAME` stands for, and with which options."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from convplan.diagnostics import CallError
from convplan.network.marks import Mark, read_marks
from convplan.network.options import Choices
from convplan.readers.python_source import decoded, encoded, is_python_file, split_source
from convplan.runner.failures import no_such_name, several_models
from convplan.runner.model_names import model_names
from convplan.spec.source import unreadable
from convplan.text import count, listed

_FRAMEWORKS = re.compile("torch|keras|tensorflow|timm|transformers|lightning")
_CALLS_MAIN = re.compile(r"__name__ *== *.__main__|\.(fit|backward|train)\(")


class NamedModel(NamedTuple):
    """One check of one model."""

    source: str  # as file.py:NAME, or as file.py for the model that the script builds
    choices: Choices
    mark: Mark | None = None

    @property
    def file(self) -> str:
        return split_source(self.source)[0]


def targets(source: str, choices: Choices, texts: Mapping[str, str] = {}) -> list[NamedModel]:
    """A file's marks count unless the caller gives an input. `texts` stand for their files."""
    file, name = split_source(source)
    if name and (choices.gives_inputs or not is_python_file(file) or not Path(file).is_file()):
        return [NamedModel(source, choices)]
    text = texts.get(file) or _read(file)
    if not choices.gives_inputs:
        marks = [mark for mark in read_marks(file, text) if name in ("", mark.name)]
        if marks:
            return [
                NamedModel(f"{file}:{one.name}", choices.over(one.choices), one) for one in marks
            ]
    if name:
        return [NamedModel(source, choices)]
    return [NamedModel(_unnamed(file, text, choices), choices)]


def sole_target(source: str, choices: Choices) -> NamedModel:
    """For work on one network."""
    first, *others = targets(source, choices)
    if others:
        names = listed(dict.fromkeys(target.source for target in (first, *others)), "or")
        marks = count(len(others) + 1, "mark")
        raise CallError(
            f"{source} has {marks}, and this takes one model; give {names} with --input"
        )
    return first


def _read(file: str) -> str:
    try:
        return decoded(file, Path(file).read_bytes())
    except OSError as error:
        raise unreadable(file, error) from None


def _unnamed(file: str, text: str, choices: Choices) -> str:
    """The file itself, to be run as a script. But arguments are for its one class or function."""
    try:
        names = model_names(encoded(file, text), takes_arguments=True)
    except SyntaxError:
        return file  # running it reports the error at its line
    may_import_one = _CALLS_MAIN.search(text) or choices.argv
    if not choices.arguments and (names or _FRAMEWORKS.search(text) or may_import_one):
        return file
    if len(names) != 1:
        raise several_models(file, names) if names else no_such_name(file, "", ())
    return f"{file}:{names[0]}"
