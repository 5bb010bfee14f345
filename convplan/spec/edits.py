"""Changes to a spec's document, as the smallest edits to its text that make them."""

import re
from collections.abc import Iterable, Iterator
from os.path import commonprefix
from typing import Any, NamedTuple

from convplan.diagnostics import Edit, Location
from convplan.lines import Lines
from convplan.spec.includes import joined
from convplan.spec.positions import find
from convplan.spec.source import Document, Source, parse
from convplan.spec.variants import with_variant
from convplan.spec.write import to_toml, toml_pairs, toml_value

_COMMA_AFTER = re.compile(r"[ \t]*,[ \t]*")


class SetValue(NamedTuple):
    """Replace a value, or add its key to the table."""

    location: Location
    value: object


class RenameKey(NamedTuple):
    location: Location
    key: str


class AddLayer(NamedTuple):
    """Put a new layer before the one at `location`."""

    location: Location
    layer: Document


class Delete(NamedTuple):
    """Take out a key or a layer. Comments beside it stay."""

    location: Location


Operation = SetValue | RenameKey | AddLayer | Delete


class _Splice(NamedTuple):
    start: int
    end: int
    text: str


def value_at(data: Document, location: Location) -> Any:
    """What the document has at a location; None where it has nothing."""
    value: Any = data
    for step in location:
        try:
            value = value[step]
        except (KeyError, IndexError, TypeError):
            return None
    return value


class Editor:
    """Finds the edits for operations on a spec, each in the file where its place is written."""

    def __init__(self, source: Source, operations: Iterable[Operation]) -> None:
        """`operations` are all that will be asked for, so that each text is read only once."""
        if source.text is None:  # it is written down as one file
            source = Source(source.path, source.data, to_toml(source.data))
        self.source = source
        files = {file.path: file for file in (source.main, *source.included)}
        self._editors = {
            path: _FileEditor(files[path], own) for path, own in self._by_file(operations).items()
        }

    def _by_file(self, operations: Iterable[Operation]) -> dict[str, list[Operation]]:
        by_file: dict[str, list[Operation]] = {}
        for operation in operations:
            file, location = self.source.home(operation.location)
            by_file.setdefault(file.path, []).append(operation._replace(location=location))
        return by_file

    def edits(self, operations: Iterable[Operation]) -> tuple[Edit, ...]:
        by_file = self._by_file(operations)
        return tuple(edit for path in by_file for edit in self._editors[path].edits(by_file[path]))


def edited_source(source: Source, edits: Iterable[Edit]) -> Source:
    """The spec as it would be read after some edits to its files. Raises SpecError."""
    by_path: dict[str, list[Edit]] = {}
    for edit in edits:
        by_path.setdefault(edit.path, []).append(edit)

    def edited(file: Source) -> Source:
        if file.text is None or file.path not in by_path:
            return file
        return parse(file.path, Lines(file.text).edited(by_path[file.path]))

    result = edited(source.main)
    if source.included:
        result = joined(result, [edited(file) for file in source.included])
    if source.variant is not None:
        result = with_variant(result, source.variant)
    return result


class _FileEditor:
    """The edits in one file. Each takes time only for its own table."""

    def __init__(self, source: Source, operations: Iterable[Operation]) -> None:
        assert source.text is not None, "only a text can be edited"
        self.source = source
        self.text = source.text
        self.lines = Lines(self.text)
        tables = {table for op in operations for table in (op.location, op.location[:-1])}
        self.places = find(self.text, [*tables, *(key for at in tables for key in self._keys(at))])

    def _keys(self, location: Location) -> list[Location]:
        table = value_at(self.source.data, location)
        if not isinstance(table, dict):
            return []
        return [(*location, key) for key in table]

    def edits(self, operations: Iterable[Operation]) -> tuple[Edit, ...]:
        splices = [splice for operation in operations for splice in self._splices(operation)]
        merged: list[_Splice] = []
        for splice in sorted(splices, key=lambda splice: (splice.start, splice.end)):
            if merged and merged[-1].end >= splice.start:
                last = merged.pop()
                splice = _Splice(last.start, max(last.end, splice.end), last.text + splice.text)
            merged.append(splice)
        path, newline = self.source.path, self.source.newline
        return tuple(
            self.lines.edit(path, start, end, text.replace("\n", newline))
            for start, end, text in merged
        )

    def _splices(self, operation: Operation) -> Iterator[_Splice]:
        location = operation.location
        if isinstance(operation, SetValue) and location in self.places:
            yield _Splice(*self.places[location].value, toml_value(operation.value))
        elif isinstance(operation, SetValue):
            yield self._added_key(location[:-1], str(location[-1]), operation.value)
        elif isinstance(operation, RenameKey):
            yield _Splice(*self.places[location].key, operation.key)
        elif isinstance(operation, AddLayer):
            yield self._added_layer(location, operation.layer)
        elif self._is_section(location):
            yield self._deleted(*self.places[location].value)
            yield from map(self._deleted_pair, self._keys(location))
        else:
            yield self._deleted_pair(location)

    def _is_section(self, location: Location) -> bool:
        """True for a table under a [header], false for an inline one and for other values."""
        is_table = isinstance(value_at(self.source.data, location), dict)
        return is_table and self.text[self.places[location].value[0]] == "["

    def _line_start(self, offset: int) -> int:
        return offset - self.lines.position(offset)[1] + 1

    def _line_end(self, offset: int) -> int:
        end = self.text.find("\n", offset)
        return len(self.text) if end < 0 else end

    def _indent(self, offset: int) -> str | None:
        """The blanks before an offset, if nothing else stands before it in its line."""
        start = self._line_start(offset)
        for position in range(offset - 1, start - 1, -1):
            if self.text[position] not in " \t":
                return None
        return self.text[start:offset]

    def _added_key(self, table: Location, key: str, value: object) -> _Splice:
        """tomlrt gets the table's own text, and adds the key in the style that it finds there."""
        import tomlrt

        start, end = self.places[table].value
        opening, path = "table = ", list[str | int](["table"])
        if self._is_section(table):
            ends = [self.places[pair].value[1] for pair in self._keys(table)]
            end = min(self._line_end(max([end, *ends])) + 1, len(self.text))
            opening, path = "", [0 if isinstance(step, int) else step for step in table]
        old = opening + self.text[start:end]
        document = tomlrt.loads(old)
        target: Any = document
        for step in path:
            target = target[step]
        target[key] = tomlrt.loads(f"value = {toml_value(value)}")["value"]
        new = tomlrt.dumps(document)
        before = len(commonprefix([old, new]))  # noqa: RUF071  (these are not paths)
        after = len(commonprefix([old[before:][::-1], new[before:][::-1]]))  # noqa: RUF071
        return _Splice(start + before - len(opening), end - after, new[before : len(new) - after])

    def _added_layer(self, location: Location, layer: Document) -> _Splice:
        start, end = self.places[location].value
        indent = self._indent(start)
        if not self._is_section(location):
            gap = " " if indent is None else "\n" + indent
            return _Splice(start, start, f"{toml_value(layer)},{gap}")
        key_starts = [self.places[pair].key[0] for pair in self._keys(location)]
        line_start = "\n" + (self._indent(min(key_starts, default=start)) or "")
        pairs = line_start + toml_pairs(layer, line_start)
        return _Splice(start, start, f"{self.text[start:end]}{pairs}\n\n{indent}")

    def _deleted_pair(self, location: Location) -> _Splice:
        place = self.places[location]
        return self._deleted(place.key[0], place.value[1])

    def _deleted(self, start: int, end: int) -> _Splice:
        """Take out a stretch with its comma, and its line if nothing else is left of that."""
        if comma := _COMMA_AFTER.match(self.text, end):
            end = comma.end()
        elif self._indent(start) is None:  # the last in its line: the comma stands before it
            while self.text[start - 1] in " \t,":
                start -= 1
        line_end = self._line_end(end)
        if self._indent(start) is not None and not self.text[end:line_end].strip():
            return _Splice(self._line_start(start), min(line_end + 1, len(self.text)), "")
        return _Splice(start, end, "")
