"""`include`: reading other files, and joining their blocks to a spec."""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from convplan.diagnostics import Diagnostic, Location, Related, SpecError
from convplan.spec.expressions import names_in
from convplan.spec.model import BlockFile, Includes, table_at
from convplan.spec.positions import locate
from convplan.spec.recognise import could_be_spec, has_blocks, is_block_file, is_spec
from convplan.spec.source import (
    MAX_BYTES,
    MAX_NESTING,
    ZOO_PREFIX,
    Assembly,
    Document,
    Home,
    Source,
    decode,
    zoo_paths,
)
from convplan.text import quoted, suggest
from convplan.values import WrongValue, parse, validate, wrong_value

MAX_FILES = 1000
_BLOCK_HEADER = re.compile(rb"^\s*\[+\s*blocks\s*\.", re.MULTILINE)

ReadFile = Callable[[str], bytes]
"""Gives a file's contents or raises OSError. An editor's gives its unsaved text."""


def read_regular_file(path: str) -> bytes:
    """At most one byte more than any spec may have. A device or a pipe is never opened."""
    status = Path(path).stat()
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    with Path(path).open("rb") as stream:
        # The kernel's own files claim to be empty, and reading on could wait for ever.
        return stream.read(min(status.st_size, MAX_BYTES + 1))


def with_includes(source: Source, read: ReadFile = read_regular_file) -> Source:
    """The spec with the blocks of all that it includes. Raises SpecError, with places."""
    if "include" not in source.data:
        return source
    reader = _Reader(source, read)
    reader.follow([source])
    return joined(source, list(reader.files.values()))


def included_path(includer: str, written: str) -> str:
    """Where an item of `include` leads from the file that has it."""
    if written.startswith(ZOO_PREFIX):
        return written.lower()
    if os.path.islink(includer):  # noqa: PTH114  (Path.is_symlink may raise)
        includer = os.path.realpath(includer)
    path = Path(includer).parent / written.replace("\\", "/")
    short = os.path.normpath(path)
    # Behind a linked folder, ".." does not undo the step before it.
    if os.path.realpath(short) != os.path.realpath(path):
        return str(path)
    return short


def _identity(path: str) -> str:
    if path.startswith(ZOO_PREFIX):
        return path.lower()
    return os.path.realpath(path)


def _error(file: Source, *found: Diagnostic) -> SpecError:
    return SpecError(locate(found, file))


class _Refused(Exception):
    """Why a file is not included. It never holds any of the file's text."""

    def __init__(self, message: str, help: str, rule: str = "bad-include") -> None:
        self.finding = Diagnostic(rule, message, help=help)


class _Reader:
    """Reads each file once, however many others include it."""

    def __init__(self, main: Source, read: ReadFile) -> None:
        self.read = read
        self.files: dict[str, Source] = {}
        self.bytes_left = MAX_BYTES - len((main.text or "").encode(errors="replace"))

    def follow(self, chain: list[Source]) -> None:
        """Read what the last file of a chain of includes asks for."""
        includer = chain[-1]
        identities = [_identity(file.path) for file in chain]
        for index, written in enumerate(_items(includer)):
            try:
                self._include(written, chain, identities)
            except _Refused as refusal:
                found = refusal.finding._replace(location=("include", index))
                raise _error(includer, found) from None
            except SpecError as error:
                note = Related("included", location=("include", index))
                noted = [d._replace(related=(*d.related, note)) for d in error.diagnostics]
                raise _error(includer, *noted) from None

    def _include(self, written: str, chain: list[Source], identities: list[str]) -> None:
        if "\0" in written:
            raise _Refused(f"{quoted(written)} is not a path", "name a file, or zoo:NAME")
        path = included_path(chain[-1].path, written)
        identity = _identity(path)
        if identity in identities:
            cycle = [*(file.path for file in chain[identities.index(identity) :]), path]
            message = f"the includes form a cycle: {' → '.join(cycle)}"
            raise _Refused(message, "move the blocks that they share to a file of their own")
        if identity in self.files:
            return
        if len(chain) > MAX_NESTING or len(self.files) >= MAX_FILES:
            message = f"a spec may include {MAX_FILES:,} files, nested at most {MAX_NESTING} deep"
            raise _Refused(message, "join some of them", "too-large")
        file = self.files[identity] = _convplan_file(path, self._contents(path))
        self.follow([*chain, file])

    def _contents(self, path: str) -> bytes:
        if path.startswith(ZOO_PREFIX):
            name, zoo = path.removeprefix(ZOO_PREFIX), zoo_paths()
            if name not in zoo:
                raise _Refused(f"the zoo has no {quoted(name)}", suggest(name, zoo, "specs"))
            content = zoo[name].read_bytes()
        else:
            try:
                content = self.read(path)
            except OSError as error:
                message = f"can't include {path}: {(error.strerror or str(error)).lower()}"
                raise _Refused(message, "a path starts from the folder of this file") from None
        self.bytes_left -= len(content)
        if self.bytes_left < 0:
            message = f"with {path}, the spec's files are over 16 MiB together"
            raise _Refused(message, "include only the files that it needs", "too-large")
        return content


def _items(file: Source) -> tuple[str, ...]:
    written = file.data.get("include", ())
    try:
        return tuple(parse(Includes, written))
    except WrongValue as error:
        raise _error(file, wrong_value("include", written, error, ("include",))) from None


def _convplan_file(path: str, content: bytes) -> Source:
    """A path may lead to any file, so only what is plainly convplan's is ever shown."""
    help = "an included file is TOML in UTF-8, with [blocks.NAME] tables that have layers"
    refusal = _Refused(f"{path} is not a convplan file", help)
    try:
        file = decode(path, content)
    except SpecError:
        has_words_of_blocks = _BLOCK_HEADER.search(content) and b"layers" in content
        if path.lower().endswith(".toml") and has_words_of_blocks:
            raise
        raise refusal from None
    if not (has_blocks(file.data) or is_block_file(file.data) or is_spec(file.data)):
        raise refusal
    if not (file.data.get("blocks") or file.data.get("include")):
        raise _Refused(f"{path} has no blocks to include", "write its layers as [blocks.NAME]")
    if not could_be_spec(file.data):
        try:
            validate(BlockFile, file.data, (), "a file of blocks")
        except SpecError as error:
            raise _error(file, *error.diagnostics) from None
    return file


def joined(main: Source, included: Sequence[Source]) -> Source:
    """One document, as if the included blocks stood in the spec itself."""
    data = {key: value for key, value in main.data.items() if key != "include"}
    blocks, variables = _table(main, "blocks"), _table(main, "vars")
    homes: dict[Location, Home] = {}
    owners = {name.lower(): Home(main, ("blocks", name)) for name in blocks}
    for file in included:
        for name, block in _table(file, "blocks").items():
            home = Home(file, ("blocks", name))
            first = owners.setdefault(name.lower(), home)
            if first.file is not file:
                raise _clash(first, home, "block", "rename one, or include only one of the files")
            blocks[name], homes[home.location] = block, home
        for name, value in _vars_of_blocks(file).items():
            home = Home(file, ("vars", name))
            if name not in variables:
                variables[name], homes[home.location] = value, home
            elif home.location in homes and variables[name] != value:
                help = f"give {name} a value in the vars of the spec, which holds for both"
                raise _clash(homes[home.location], home, "var", help)
    assembly = Assembly(main=main, included=tuple(included), variant=None, homes=homes)
    return main._replace(data=data | {"blocks": blocks, "vars": variables}, assembly=assembly)


def _table(file: Source, key: str) -> Document:
    try:
        return table_at(file.data.get(key, {}), (key,))
    except SpecError as error:
        raise _error(file, *error.diagnostics) from None


def _clash(first: Home, second: Home, what: str, help: str) -> SpecError:
    name = quoted(first.location[-1])
    message = f"the {what} {name} is defined both here and in {second.file.path}"
    (other,) = locate([Diagnostic("", "", second.location, on_key=True)], second.file)
    related = Related("the other is", other.path, other.line, other.column)
    found = Diagnostic(
        "duplicate-name", message, first.location, help, related=(related,), on_key=True
    )
    return _error(first.file, found)


def _vars_of_blocks(file: Source) -> Document:
    """Those of a file's own vars that its blocks need, directly or through other vars."""
    variables = _table(file, "vars")
    if not variables:
        return {}
    needed: set[str] = set()
    for block in _table(file, "blocks").values():
        if isinstance(block, dict) and isinstance(own := block.get("vars", {}), dict):
            needed.update(_mentioned([own]), set(_mentioned(block.get("layers"))) - own.keys())
    for name, value in reversed(variables.items()):
        if name in needed:
            needed.update(names_in(value))
    return {name: value for name, value in variables.items() if name in needed}


def _mentioned(tables: object) -> Iterator[str]:
    """The vars that a list of tables mentions. It has not been validated yet."""
    if not isinstance(tables, list):
        return
    for table in tables:
        if isinstance(table, dict):
            for value in table.values():
                yield from names_in(value)


def moved_includes(source: Source, destination: str) -> list[str]:
    """The spec's `include` as a copy of it at `destination` must spell it."""
    folder = Path(os.path.realpath(destination)).parent
    items = []
    for written in _items(source):
        path = included_path(source.path, written)
        if _identity(included_path(destination, written)) == _identity(path):
            items.append(written)
        else:
            items.append(Path(os.path.relpath(os.path.realpath(path), folder)).as_posix())
    return items
