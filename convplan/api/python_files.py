"""Which models `file.py` or `file.py:NAME` stands for, and with which options."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, cast

from convplan.api.configuration import sound_configuration_in
from convplan.api.loading import Options, parse_limits
from convplan.api.marks import Mark, read_marks
from convplan.diagnostics import CallError
from convplan.interop.python_source import decoded, encoded, is_python_file, split_source
from convplan.planner.limits import binding_ceilings
from convplan.runner.failures import no_such_name, several_models
from convplan.runner.model_names import model_names
from convplan.spec.source import unreadable
from convplan.text import count, listed

_FRAMEWORKS = re.compile("torch|keras|tensorflow|timm|transformers|lightning")


class Target(NamedTuple):
    """One check of one model."""

    source: str  # as file.py:NAME, or as file.py for the model that the script builds
    options: Options
    mark: Mark | None = None

    @property
    def file(self) -> str:
        return split_source(self.source)[0]


def targets(source: str, options: Options, texts: Mapping[str, str] = {}) -> list[Target]:
    """A file's marks count unless the caller gives an input. `texts` stand for their files."""
    file, name = split_source(source)
    has_input = options.get("input") is not None
    if name and (has_input or not is_python_file(file) or not Path(file).is_file()):
        return [Target(source, options)]
    text = texts[file] if file in texts else _read(file)
    marks = [mark for mark in read_marks(file, text) if name in ("", mark.name)]
    if marks and not has_input:
        return [Target(f"{file}:{m.name}", _combined(m.options, options, file), m) for m in marks]
    if name:
        return [Target(source, options)]
    if len({mark.name for mark in marks}) == 1:
        arguments = {**(marks[0].options["arguments"] or {}), **(options.get("arguments") or {})}
        return [Target(f"{file}:{marks[0].name}", options | {"arguments": arguments})]
    return [Target(_unnamed(file, text, options), options)]


def sole_target(source: str, options: Options) -> Target:
    """For work on one network."""
    first, *others = targets(source, options)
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


def _unnamed(file: str, text: str, options: Options) -> str:
    """The file itself, to be run as a script. But arguments are for its one class or function."""
    try:
        names = model_names(encoded(file, text), takes_arguments=True)
    except SyntaxError:
        return file  # running it reports the error at its line
    if not options.get("arguments") and (names or _FRAMEWORKS.search(text)):
        return file
    if len(names) != 1:
        raise several_models(file, names) if names else no_such_name(file, "", ())
    return f"{file}:{names[0]}"


def _combined(marked: Options, given: Options, file: str) -> Options:
    """What the caller gives replaces what a mark says of the same thing."""
    combined = cast(Options, {**marked, **{key: value for key, value in given.items() if value}})
    combined["arguments"] = {**(marked["arguments"] or {}), **(given.get("arguments") or {})}
    own = parse_limits(marked["limits"])
    stricter = binding_ceilings(sound_configuration_in(Path(file).parent).ceilings, own, {})
    own = {figure: limit for figure, limit in own.items() if figure not in stricter}
    combined["limits"] = own | parse_limits(given.get("limits"))
    combined["select"] = [*marked["select"], *given.get("select", ())]
    combined["ignore"] = [*marked["ignore"], *given.get("ignore", ())]
    return combined
