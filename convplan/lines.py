"""Lines and columns in a text, and edits to it. Nothing here knows the text's language."""

import re
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Sequence

from convplan.diagnostics import Edit, Fix

_LINE_END = re.compile(r"\r\n?|\n")


class Lines:
    """A text whose places are known both as offsets from 0 and as lines and columns from 1."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._starts = [0, *(match.end() for match in _LINE_END.finditer(text))]

    def position(self, offset: int) -> tuple[int, int]:
        """The line and the column of an offset."""
        line = bisect_right(self._starts, offset)
        return line, offset - self._starts[line - 1] + 1

    def offset(self, line: int, column: int) -> int:
        return self._starts[line - 1] + column - 1

    def line(self, number: int) -> str:
        """The text of a line, without its line end."""
        start = self._starts[number - 1]
        if end := _LINE_END.search(self.text, start):
            return self.text[start : end.start()]
        return self.text[start:]

    def edit(self, path: str, start: int, end: int, text: str) -> Edit:
        """The edit that puts `text` between two offsets."""
        line, column = self.position(start)
        end_line, end_column = self.position(end)
        return Edit(
            path=path, line=line, column=column, end_line=end_line, end_column=end_column, text=text
        )

    def edited(self, edits: Iterable[Edit]) -> str:
        """The text after some edits, which must not overlap."""
        parts, done = [], 0
        for edit in sorted(edits):
            start = self.offset(edit.line, edit.column)
            assert start >= done, "edits do not overlap"
            parts += [self.text[done:start], edit.text]
            done = self.offset(edit.end_line, edit.end_column)
        return "".join([*parts, self.text[done:]])


def compatible(fixes: Sequence[Fix]) -> list[int]:
    """The indices of fixes that can be applied together. Of two that touch, the earlier is kept."""
    taken: list[Edit] = []  # in order, and none touches another
    chosen = []
    for index, fix in enumerate(fixes):
        if not any(_touches_any(edit, taken) for edit in fix.edits):
            chosen.append(index)
            for edit in fix.edits:
                insort(taken, edit)
    return chosen


def _touches_any(edit: Edit, others: list[Edit]) -> bool:
    position = bisect_left(others, edit)
    return any(
        other.path == edit.path
        and (other.line, other.column) <= (edit.end_line, edit.end_column)
        and (edit.line, edit.column) <= (other.end_line, other.end_column)
        for other in others[max(position - 1, 0) : position + 1]
    )
