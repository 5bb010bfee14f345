"""A project's configuration: `[tool.convplan]` in pyproject.toml, or convplan.toml.

It is only ever data: rules, limits and patterns of paths.
"""

import os
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from convplan.diagnostics import CallError, Diagnostic, Location, Related, SpecError
from convplan.lint.rules import ALL, all_rules, unknown_rules
from convplan.planner.expansion import Ceiling
from convplan.spec.model import Table, read_limits, table_at
from convplan.spec.positions import locate
from convplan.spec.recognise import could_be_spec, has_blocks
from convplan.spec.source import MAX_BYTES, STANDARD_INPUT, ZOO_PREFIX, Source, decode, unreadable
from convplan.values import ONE_OR_MORE, Model, RuleNames, Takes, validate

FILE_NAMES = ("convplan.toml", "pyproject.toml")
"""In one folder, the first of these wins."""
_MOST_GLOBS = 1024
_Patterns = Annotated[tuple[str, ...], ONE_OR_MORE, Takes('a list of patterns, such as ["old"]')]


class _Keys(Model):
    select: RuleNames = ()
    ignore: RuleNames = ()
    exclude: _Patterns = ()
    limits: Table = Field(default_factory=dict)


class Configuration(NamedTuple):
    folder: Path = Path()
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    ceilings: Mapping[str, Ceiling] = {}

    def ignored_beside(self, selected: Sequence[str]) -> tuple[str, ...]:
        """`ignore` without the rules that the caller selects by name, as the caller's word wins."""
        named = {name.lower() for name in selected}
        ignored = [name.lower() for name in self.ignore]
        if ALL in ignored and named:
            ignored = list(all_rules())
        return tuple(name for name in ignored if name not in named)

    def excludes(self, path: Path) -> bool:
        """Whether a pattern matches the path's last name, or all of it from `folder`."""
        if not self.exclude:
            return False
        relative = Path(os.path.relpath(path, self.folder)).as_posix()
        return any(
            fnmatchcase(relative, glob)
            or ("/" not in pattern.rstrip("/") and fnmatchcase(path.name, glob))
            for pattern in self.exclude
            for glob in _plain_globs(os.path.normpath(pattern.replace("\\", "/")))
        )


@lru_cache(1024)
def _plain_globs(pattern: str) -> list[str]:
    """Spell out what fnmatch lacks: `{a,b}`, and that `**/` may stand for no folder."""
    globs = [""]
    for part in re.split(r"(\*\*/|\{[^{}]*\})", pattern.replace(os.sep, "/")):
        choices = [part]
        if part == "**/":
            choices = ["", "*/"]
        elif part.startswith("{") and part.endswith("}"):
            choices = part[1:-1].split(",")
        globs = [start + choice for start in globs for choice in choices][:_MOST_GLOBS]
    return globs


def configuration_for(path: str) -> Configuration:
    """That of a network's file. What is no file has none, but for standard input."""
    if path == STANDARD_INPUT:
        return configuration_in(Path())
    if not path or path.startswith((ZOO_PREFIX, "<")):
        return Configuration()
    return configuration_in(Path(path).parent)


def sound_configuration_for(path: str) -> Configuration:
    """A faulty one counts as empty here. Checking the file reports the fault."""
    try:
        return configuration_for(path)
    except (SpecError, CallError):
        return Configuration()


def configuration_in(folder: Path) -> Configuration:
    """The nearest one in a folder or above it, alone. Raises SpecError where it has a fault."""
    start = Path(os.path.abspath(folder))  # noqa: PTH100  (links stay as the caller sees them)
    for above in (start, *start.parents):
        for name in FILE_NAMES:
            file = above / name
            if os.path.isfile(file):  # noqa: PTH113  (Path.is_file may raise)
                shown = str(file) if folder.is_absolute() else os.path.relpath(file)
                if configuration := _parse(shown, above, _contents(shown)):
                    return configuration
    return Configuration()


def is_excluded(path: Path, below: Path | None = None) -> bool:
    """Whether a configuration excludes a path, or a folder on the way to it from `below`."""
    absolute = Path(os.path.abspath(path))  # noqa: PTH100
    steps = takewhile(lambda step: step != below, (absolute, *absolute.parents))
    return any(sound_configuration_in(step.parent).excludes(step) for step in steps)


def sound_configuration_in(folder: Path) -> Configuration:
    """A faulty one counts as empty here. Checking a file below it reports the fault."""
    try:
        return configuration_in(folder)
    except (SpecError, CallError):
        return Configuration()


def _contents(path: str) -> bytes:
    try:
        with Path(path).open("rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise unreadable(path, error) from None


@lru_cache(64)
def _parse(path: str, folder: Path, content: bytes) -> Configuration | None:
    """None for a file that is no configuration of convplan's."""
    is_pyproject = Path(path).name == "pyproject.toml"
    # Without its zero bytes, a file in UTF-16 has the word too, and is then refused.
    if is_pyproject and b"convplan" not in content.replace(b"\0", b""):
        return None
    file = decode(path, content)
    return read_configuration(file)._replace(folder=folder) if is_configuration(file) else None


def read_configuration(file: Source) -> Configuration:
    """Raises SpecError where it has a fault."""
    is_pyproject = Path(file.path).name == "pyproject.toml"
    at: Location = ("tool", "convplan") if is_pyproject else ()
    try:
        if is_pyproject and "convplan" in file.data:
            message = "[convplan] has no effect in pyproject.toml"
            help = "write [tool.convplan]"
            raise SpecError([Diagnostic("unknown-key", message, ("convplan",), help)])
        table = table_at(file.data["tool"]["convplan"], at) if is_pyproject else file.data
        keys = validate(_Keys, table, at, "the configuration")
    except SpecError as error:
        raise SpecError(locate(list(map(_with_advice, error.diagnostics)), file)) from None
    limits, faults = read_limits(keys.limits, (*at, "limits"))
    faults += unknown_rules([((*at, "select"), keys.select), ((*at, "ignore"), keys.ignore)])
    if faults:
        raise SpecError(locate(faults, file))
    ceilings = {}
    for spelling in keys.limits:
        (place,) = locate([Diagnostic("", "", (*at, "limits", spelling))], file)
        related = Related("the limit is set", file.path, place.line, place.column)
        ceilings[spelling.lower()] = Ceiling(amount=limits[spelling.lower()], place=related)
    return Configuration(
        select=keys.select,
        ignore=keys.ignore,
        exclude=keys.exclude,
        ceilings=ceilings,
    )


def is_configuration(file: Source) -> bool:
    name, tools = Path(file.path).name, file.data.get("tool")
    if name == "pyproject.toml":
        return "convplan" in file.data or (isinstance(tools, dict) and "convplan" in tools)
    # A spec may have this name too.
    return name == "convplan.toml" and not (could_be_spec(file.data) or has_blocks(file.data))


def _with_advice(found: Diagnostic) -> Diagnostic:
    if found.location == ("tool",):
        return found._replace(help="in convplan.toml the keys stand at the top, with no header")
    if found.location[-1:] == ("python",):
        return found._replace(help="only --python on the command line runs Python files")
    return found
