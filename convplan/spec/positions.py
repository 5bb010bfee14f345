"""Where a key or value stands in TOML text that has already been parsed without error."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import tomli

from convplan.diagnostics import Diagnostic, Location, Related
from convplan.lines import Lines
from convplan.spec.source import MAX_NESTING, Home, Source

LONG_STRING = r'"""(?:[^"\\]++|\\[\s\S]|""?(?!"))*+"{3,5}' r"|'''(?:[^']++|''?(?!'))*+'{3,5}"
_STRING = rf"""{LONG_STRING}|"(?:[^"\\]++|\\.)*+"|'[^']*+'"""
_GAP = re.compile(r"(?:[\s,]++|#[^\n]*+)*+")
_KEY = re.compile(rf"\s*+({_STRING}|[\w-]++)\s*+(\.?)", re.DOTALL)
_SCALAR = re.compile(rf"{_STRING}|[^,\]}}#\n]*[^,\]}}#\s]", re.DOTALL)
_BRACKET = re.compile(rf"(?:[^\[\]{{}}\"'#]++|{_STRING}|#[^\n]*+)*+(.)", re.DOTALL)

Span = tuple[int, int]


class KeyAndValue(NamedTuple):
    key: Span
    value: Span


class _Scanner:
    """Walks the text once, and steps over every value that holds nothing wanted."""

    def __init__(self, text: str, wanted: Iterable[Location]) -> None:
        self.text = text
        self.wanted = {location[:n] for location in wanted for n in range(1, len(location) + 1)}
        self.places: dict[Location, KeyAndValue] = {}
        self.at = 0
        lengths: dict[Location, int] = {}  # of the arrays of tables so far
        table: Location = ()
        while self._next():
            if text[self.at] == "[":
                table = self._header(lengths)
            else:
                self._pair(table)

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str]:
        match = pattern.match(self.text, self.at)
        assert match, "the text was accepted as TOML"
        self.at = match.end()
        return match

    def _next(self) -> str:
        self._match(_GAP)
        return self.text[self.at : self.at + 1]

    def _note(self, location: Location, key: Span, value: Span) -> None:
        if location in self.wanted:
            self.places.setdefault(location, KeyAndValue(key, value))

    def _key(self) -> list[tuple[str, Span]]:
        parts = []
        while True:
            match = self._match(_KEY)
            word = match[1]
            if word[0] in "\"'":
                word = tomli.loads(f"k = {word}")["k"]
            parts.append((word, match.span(1)))
            if not match[2]:
                return parts

    def _header(self, lengths: dict[Location, int]) -> Location:
        start = self.at
        is_array = self.text.startswith("[[", start)
        brackets = 2 if is_array else 1
        self.at += brackets
        parts = self._key()
        self.at += brackets
        location: Location = ()
        for number, (word, span) in enumerate(parts, 1):
            location += (word,)
            self._note(location, span, (start, self.at))
            if is_array and number == len(parts):
                lengths[location] = lengths.get(location, 0) + 1
            if location in lengths:
                location += (lengths[location] - 1,)
                self._note(location, span, (start, self.at))
        return location

    def _pair(self, table: Location) -> None:
        *outer, (word, span) = self._key()
        location = table
        for outer_word, outer_span in outer:
            location += (outer_word,)
            self._note(location, outer_span, outer_span)
        self.at += 1  # the equals sign
        self._value((*location, word), span)

    def _value(self, location: Location, key: Span | None) -> None:
        opening, start = self._next(), self.at
        if opening not in "[{":
            self._match(_SCALAR)
        elif location in self.wanted and len(location) < MAX_NESTING:
            self.at, index = self.at + 1, 0
            while self._next() not in "]}":
                if opening == "{":
                    self._pair(location)
                else:
                    self._value((*location, index), None)
                index += 1
            self.at += 1
        else:
            self.at, depth = self.at + 1, 1
            while depth:
                if self._match(_BRACKET)[1] in "[{":
                    depth += 1
                else:
                    depth -= 1
        self._note(location, key or (start, self.at), (start, self.at))


def find(text: str, locations: Iterable[Location]) -> dict[Location, KeyAndValue]:
    """The place of each location that the text has, and of each on the way to it."""
    return _Scanner(text, locations).places


def locate(diagnostics: Sequence[Diagnostic], source: Source) -> tuple[Diagnostic, ...]:
    """Give findings their file, line and column, and put them in that order.

    Whatever has a line already keeps its place, which may be in another file.
    """
    if not diagnostics:
        return ()
    if source.included:
        diagnostics = [_with_includer(found, source) for found in diagnostics]
    locations = [found.location for found in diagnostics if found.line is None]
    locations += [p.location for found in diagnostics for p in found.related if p.line is None]
    locator = _Locator(source, locations)
    placed = [locator.finding(found) for found in diagnostics]
    return tuple(sorted(placed, key=lambda d: (d.path, d.line or 0, d.column or 0)))


def _with_includer(found: Diagnostic, source: Source) -> Diagnostic:
    """A finding in an included file names the spec too, where no use of a block does."""
    locations = [found.location, *(place.location for place in found.related)]
    if found.line is not None or any(source.home(at).file is source.main for at in locations):
        return found
    return found._replace(related=(*found.related, Related("included", location=("include",))))


class _Locator:
    """Turns locations in a spec into places in the texts of its files, where they have texts."""

    def __init__(self, source: Source, locations: Iterable[Location]) -> None:
        self.source = source
        wanted: dict[str, list[Location]] = {}
        for file, location in map(source.home, locations):
            wanted.setdefault(file.path, []).append(location)
        files = [file for file in (source.main, *source.included) if file.path in wanted]
        texts = {file.path: file.text for file in files if file.text is not None}
        self.lines = {path: Lines(text) for path, text in texts.items()}
        self.places = {path: find(text, wanted[path]) for path, text in texts.items()}

    def span(self, home: Home, on_key: bool = False) -> Span:
        places, location = self.places[home.file.path], home.location
        while location and location not in places:  # a key left out: point at its table
            location = location[:-1]
        if not location:
            return 0, 0
        place = places[location]
        return place.key if on_key else place.value

    def related(self, place: Related) -> Related:
        if place.line is not None:
            return place
        home = self.source.home(place.location)
        path = home.file.path
        if path not in self.lines:
            return place._replace(path=path)
        line, column = self.lines[path].position(self.span(home)[0])
        return place._replace(path=path, line=line, column=column)

    def finding(self, found: Diagnostic) -> Diagnostic:
        found = found._replace(related=tuple(map(self.related, found.related)))
        if found.line is not None:
            return found
        home = self.source.home(found.location)
        path = home.file.path
        if path not in self.lines:
            return found._replace(path=path)
        lines = self.lines[path]
        start, end = self.span(home, found.on_key)
        line, column = lines.position(start)
        end_line, end_column = lines.position(end)
        return found._replace(
            path=path,
            line=line,
            column=column,
            end_line=end_line,
            end_column=end_column,
            source_line=lines.line(line) if end else None,
        )
