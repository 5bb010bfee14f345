"""A file's text, with its places as convplan counts them and as the editor does."""

from lsprotocol import types
from pygls.workspace import PositionCodec

from convplan.diagnostics import Diagnostic, Edit
from convplan.lines import Lines

BYTE_ORDER_MARK = "\ufeff"


class Text:
    """convplan counts characters and no byte order mark. An editor counts its encoding's units.

    pygls's own documents are no help here: they also end a line at a form feed or at U+2028.
    """

    def __init__(self, content: str, codec: PositionCodec) -> None:
        self.lines = Lines(content.removeprefix(BYTE_ORDER_MARK))
        self.content = self.lines.text
        self._units = codec.client_num_units
        self._mark_units = 0
        if content.startswith(BYTE_ORDER_MARK):
            self._mark_units = self._units(BYTE_ORDER_MARK)
        self.last_line, _ = self.lines.position(len(self.content))

    def position(self, line: int, column: int) -> types.Position:
        """The editor's position for a line and a column, which count from 1."""
        if line > self.last_line:
            return self.position_at(len(self.content))
        character = self._units(self.lines.line(line)[: column - 1])
        if line == 1:
            character += self._mark_units
        return types.Position(line=line - 1, character=character)

    def position_at(self, offset: int) -> types.Position:
        return self.position(*self.lines.position(offset))

    def range_between(self, start: int, end: int) -> types.Range:
        return types.Range(start=self.position_at(start), end=self.position_at(end))

    def range_of(self, place: Diagnostic | Edit) -> types.Range:
        """A place with no end runs to the end of its line, and one with no line is the first."""
        line = min(place.line or 1, self.last_line)
        written = self.lines.line(line)
        column = place.column or len(written) - len(written.lstrip()) + 1
        end = self.position(place.end_line or line, place.end_column or len(written) + 1)
        return types.Range(start=self.position(line, column), end=end)

    def offset(self, position: types.Position) -> int:
        """Where an editor's position is in `content`. One past its line is at the line's end."""
        if position.line >= self.last_line:
            return len(self.content)
        remaining = position.character
        if position.line == 0:
            remaining -= self._mark_units
        offset = self.lines.offset(position.line + 1, 1)
        for character in self.lines.line(position.line + 1):
            if remaining <= 0:
                break
            remaining -= self._units(character)
            offset += 1
        return offset

    def encoded(self) -> bytes:
        """What its file would hold. An editor may send half of a surrogate pair."""
        return self.content.encode(errors="replace")

    def has_lines_of(self, other: "Text") -> bool:
        """Whether both say the same, however their lines end."""
        return self.content.splitlines() == other.content.splitlines()
