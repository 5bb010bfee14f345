"""Which models `file.py` or `file.py:NAME` stands for, and with which options."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, cast

from convplan.api.configuration import sound_configuration_in
from convplan.api.loading import Options, parse_limits
from convplan.api.marks import Mark, read_marks
from convplan.diagnostics import CallError
from convplan.interop.model_names import model_names
from convplan.interop.python_source import is_python_file
from convplan.planner.limits import binding_ceilings
from convplan.spec.source import unreadable
from convplan.text import count, listed


class Target(NamedTuple):
    """One check of one model."""

    source: str  # as file.py:NAME
    options: Options
    mark: Mark | None = None

    @property
    def file(self) -> str:
        return self.source.rpartition(":")[0]


def targets(source: str, options: Options, texts: Mapping[str, str] = {}) -> list[Target]:
    """A file's marks count unless the caller gives an input. `texts` stand for their files."""
    file, name = (source, "") if is_python_file(source) else source.rsplit(":", 1)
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
    return [Target(f"{file}:{_sole_name(file, text, options)}", options)]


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
        return Path(file).read_bytes().decode("utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise unreadable(file, error) from None


def _sole_name(file: str, text: str, options: Options) -> str:
    try:
        names = model_names(text, takes_arguments=bool(options.get("arguments")))
    except SyntaxError:
        return "model"  # running the file reports the error at its line
    if not names:
        raise CallError(f"no model is found in {file}; name it, as in {file}:NAME")
    if len(names) > 1:
        raise CallError(
            f"{file} has the models {listed(names)}; name one, as in {file}:{names[-1]}"
        )
    return names[0]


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
