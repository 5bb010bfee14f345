"""Reading a spec's text from a file, standard input or the zoo."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tomli

from convplan.diagnostics import CallError, Diagnostic, Location, SpecError
from convplan.text import suggest

MAX_BYTES = 16 * 2**20
MAX_NESTING = 64
ZOO_PREFIX = "zoo:"
STANDARD_INPUT = "<stdin>"
_NOT_SPECS = {".py": "make one with: convplan import FILE.py:NAME --input …"}

Document = dict[str, Any]


class Source(NamedTuple):
    """A spec before validation. One that came from a dictionary or a model has no text."""

    path: str
    data: Document
    text: str | None = None
    newline: str = "\n"  # as the file ends its lines; `text` always has "\n"
    assembly: "Assembly | None" = None  # where `data` holds included blocks, or is a variant

    @property
    def main(self) -> "Source":
        """The spec's own file, as it is written."""
        return self.assembly.main if self.assembly else self

    @property
    def included(self) -> tuple["Source", ...]:
        return self.assembly.included if self.assembly else ()

    @property
    def variant(self) -> str | None:
        return self.assembly.variant if self.assembly else None

    def home(self, location: Location) -> "Home":
        """Where a location of `data` is written."""
        if self.assembly and (moved := self.assembly.homes.get(location[:2])):
            return Home(moved.file, (*moved.location, *location[2:]))
        return Home(self.main, location)

    @property
    def stem(self) -> str:
        if not self.path or self.path.startswith("<"):
            return "network"
        return Path(self.path.removeprefix(ZOO_PREFIX)).stem


class Home(NamedTuple):
    """A location in one file."""

    file: Source
    location: Location


class Assembly(NamedTuple):
    """What a spec's document was put together from."""

    main: Source
    included: tuple[Source, ...]
    variant: str | None
    homes: Mapping[Location, Home]  # of each block, var and limit that is written elsewhere


def zoo_paths() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # The wheel carries specs/ inside the package; a checkout has it alongside.
    folder = package / "specs"
    if not folder.is_dir():
        folder = package.parent / "specs"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def read(path: str) -> Source:
    """Read a path, `zoo:NAME`, or `-` for standard input."""
    if path == "-":
        return _read_standard_input()
    file = Path(path)
    if advice := _NOT_SPECS.get(file.suffix.lower().partition(":")[0]):
        raise CallError(f"{path} is not a spec; {advice}")
    if path.startswith(ZOO_PREFIX):
        name, zoo = path.removeprefix(ZOO_PREFIX).lower(), zoo_paths()
        if name not in zoo:
            raise CallError(f'the zoo has no "{name}"; {suggest(name, zoo, "specs")}')
        file = zoo[name]
    try:
        with file.open("rb") as stream:
            return decode(path, stream.read(MAX_BYTES + 1))
    except OSError as error:
        if isinstance(error, FileNotFoundError) and path in zoo_paths():
            raise CallError(f"there is no file {path}; the bundled spec is zoo:{path}") from None
        raise unreadable(path, error) from None


def _read_standard_input() -> Source:
    if sys.stdin is None:
        raise CallError("can't read standard input: it is closed")
    try:
        return decode(STANDARD_INPUT, sys.stdin.buffer.read(MAX_BYTES + 1))
    except OSError as error:
        raise unreadable("standard input", error) from None


def unreadable(path: str, error: OSError) -> CallError:
    return CallError(f"can't read {path}: {(error.strerror or str(error)).lower()}")


def decode(path: str, content: bytes) -> Source:
    if len(content) > MAX_BYTES:
        help = "write repeated layers with blocks and repeat"
        raise SpecError([Diagnostic("too-large", "the file is over 16 MiB", (), help, path=path)])
    try:
        return parse(path, content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        message, help = "the file is not UTF-8 text", "save it with the UTF-8 encoding"
        found = Diagnostic("syntax", message, (), help, path=path, line=line, column=1)
        raise SpecError([found._replace(end_line=line, end_column=1)]) from None


def parse(path: str, text: str) -> Source:
    newline = "\r\n" if "\r\n" in text else "\n"
    text = re.sub(r"\r\n?", "\n", text)
    try:
        return Source(path, tomli.loads(text), text, newline)
    except tomli.TOMLDecodeError as error:
        raise SpecError([_syntax_error(path, text, error)]) from None
    except RecursionError:
        message = f"values are nested more than {MAX_NESTING} deep"
    except ValueError:
        message = "a number has far too many digits"
    raise SpecError([Diagnostic("too-large", message, (), "no spec needs that", path=path)])


def _syntax_error(path: str, text: str, error: tomli.TOMLDecodeError) -> Diagnostic:
    line = text.split("\n")[error.lineno - 1]
    rest, problem = line[error.colno - 1 :], error.msg
    is_unit = rest[:1].isalpha() and line[: error.colno - 1].rstrip()[-1:].isdigit()  # as in 50k
    if rest[:1] in tuple("“”‘’"):
        help = 'use straight quotes ("), not typographic ones'
    elif rest[:1].isspace() and not rest[:1].isascii():
        help = "replace this special space with an ordinary one"
    elif line.startswith("```"):
        help = "remove the ``` lines, which belong to Markdown"
    elif rest.startswith(":"):
        help = "write key = value, with an equals sign"
    elif rest.startswith(("True", "False")):
        help = "write true and false in lower case"
    elif rest.startswith("("):
        help = "write a list in square brackets: [3, 3]"
    elif problem == "Invalid value" or is_unit:
        help = 'put words, units and expressions in quotes: "relu", "50k", "${2 * width}"'
    elif problem.startswith("Unclosed"):
        help = "look for a missing comma or closing bracket just before this point"
    elif problem.startswith(("Cannot overwrite", "Duplicate", "Cannot declare")):
        help = "a key may be given only once"
    else:
        help = 'a spec is TOML: key = value, with text in "quotes" and comments after #'
    return Diagnostic(
        "syntax",
        f"this is not valid TOML: {problem[0].lower()}{problem[1:]}",
        help=help,
        path=path,
        line=error.lineno,
        column=error.colno,
        end_line=error.lineno,
        end_column=error.colno + 1,
        source_line=line,
    )
