"""The tables, lists and keys of TOML that may be half typed, and where each one stands.

A TOML parser stops at the first mistake. This reader never stops: it closes a string, a table or
a list that was left open where its author most likely would, and steps over what makes no sense.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum

import tomli

from convplan.diagnostics import Location
from convplan.spec.positions import LONG_STRING
from convplan.spec.source import MAX_NESTING

CURSOR = "\ue000"
"""A character with no meaning of its own, which is read as a part of any word."""

# A quote with a word right after it opens the next string, and does not close this one.
_STRING = r"""(?:"(?:[^"\\\r\n]++|\\.)*+"|'[^'\r\n]*+')(?![\w$"'])"""
_OPEN_STRING = r"""["'](?:\$\{[^}\r\n]*+\}?|[^\s,\]}]*+)"""
_SCALAR = re.compile(rf"{LONG_STRING}|{_STRING}|{_OPEN_STRING}|[^\s,\[\]{{}}#]++")
_KEY_PART = rf"{_STRING}|[\w{CURSOR}-]++"
_KEY = re.compile(rf"[ \t]*+({_KEY_PART})(?:[ \t]*+(\.))?")
_EQUALS = re.compile(r"[ \t]*+=[ \t]*+")
_PAIR = re.compile(rf"(?:{_KEY_PART})[ \t]*+=")
_HEADER = re.compile(r"(?<![^\r\n])\[\[?(?!true\b|false\b|inf\b|nan\b)[A-Za-z_]")
_GAP = re.compile(r"(?:[\s,]++|#[^\r\n]*+)*+")
_REST_OF_LINE = re.compile(r"[^\r\n]*+")


class Form(Enum):
    SCALAR = "scalar"
    LIST = "list"
    TABLE = "table"


@dataclass(eq=False)
class Item:
    """A value with its key. In a list, the key is the value's index."""

    key: str | int
    parent: "Item | None"
    key_start: int
    key_end: int
    start: int
    end: int
    form: Form = Form.SCALAR
    written: str = ""  # a scalar as it stands in the text
    has_value: bool = True  # false for a key with no equals sign yet
    is_inline: bool = False  # a table in braces
    children: "dict[str | int, Item]" = field(default_factory=dict)

    @property
    def location(self) -> Location:
        return (*self.parent.location, self.key) if self.parent else ()

    @property
    def word(self) -> str:
        """What a scalar says, without its quotes."""
        return _unquoted(self.written)

    @property
    def name_span(self) -> tuple[int, int]:
        """Where it is named: at its key, or in a list at its `name`, or else at its start."""
        if isinstance(self.key, int) and (name := self.get("name")):
            return name.start, name.end
        return self.key_start, self.key_end

    def get(self, key: str) -> "Item | None":
        """The child with this key, or else with this key in another letter case."""
        if key in self.children:
            return self.children[key]
        return next((x for x in self.children.values() if str(x.key).lower() == key.lower()), None)

    def members(self, key: str) -> list["Item"]:
        """What the table or the list at a key holds. A lone scalar counts as a list of one."""
        child = self.get(key)
        if child is None:
            return []
        if child.form is Form.SCALAR:
            return [child]
        return list(child.children.values())

    def word_at(self, key: str) -> str:
        child = self.get(key)
        return child.word if child else ""

    def at(self, location: Location) -> "Item | None":
        item = self
        for key in location:
            if key not in item.children:
                return None
            item = item.children[key]
        return item

    def descendants(self) -> Iterator["Item"]:
        for child in self.children.values():
            yield child
            yield from child.descendants()


def _unquoted(written: str) -> str:
    if written[:1] not in ('"', "'"):
        return written
    if "\\" in written:
        try:
            return str(tomli.loads(f"key = {written}")["key"])
        except tomli.TOMLDecodeError:
            pass  # it is half typed
    return written.strip(written[0])


def read_outline(text: str) -> Item:
    """The document's own table."""
    return _Reader(text).document()


class _Reader:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0

    def document(self) -> Item:
        root = Item("", None, 0, 0, start=0, end=len(self.text), form=Form.TABLE)
        table = root
        while character := self._next():
            if character == "[":
                table = self._header(root)
            elif self._pair(table, depth=0):
                table.end = max(table.end, self.at)
            else:
                self._take(_REST_OF_LINE)
        return root

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self.text, self.at)
        if match:
            self.at = match.end()
        return match

    def _next(self) -> str:
        """Step over blanks, commas and comments, and look at the next character."""
        self._take(_GAP)
        return self.text[self.at : self.at + 1]

    def _key(self, table: Item) -> Item | None:
        """The item that a key, dotted or not, names in a table. It is made if it is new."""
        item = None
        for _ in range(MAX_NESTING):
            match = self._take(_KEY)
            if match is None:
                break
            if item is not None:
                table = _as_table(item)
            key, (start, end) = _unquoted(match[1]), match.span(1)
            new = Item(key, table, start, end, start=start, end=end, has_value=False)
            item = table.children.setdefault(key, new)
            if not match[2]:
                break
        return item

    def _header(self, root: Item) -> Item:
        start, is_list = self.at, self.text.startswith("[[", self.at)
        self.at += 2 if is_list else 1
        item = self._key(root)
        self._take(_REST_OF_LINE)
        if item is None:
            return Item("", None, start, start, start=start, end=start)  # it belongs to nothing
        if is_list:
            item.form = Form.LIST
            item = _appended(item, start)
        item.form, item.start, item.end = Form.TABLE, start, self.at
        return item

    def _pair(self, table: Item, depth: int) -> bool:
        item = self._key(table)
        if item and self._take(_EQUALS):
            item.has_value = True
            self._value(item, depth)
        return item is not None

    def _value(self, item: Item, depth: int) -> None:
        item.start = self.at
        opening = self.text[self.at : self.at + 1]
        if opening == "{" and depth < MAX_NESTING:
            self._inline_table(item, depth + 1)
        elif opening == "[" and depth < MAX_NESTING:
            self._list(item, depth + 1)
        else:
            self._take(_SCALAR)
            item.end = self.at
            item.written = self.text[item.start : item.end]

    def _inline_table(self, table: Item, depth: int) -> None:
        table.form, table.is_inline = Form.TABLE, True
        table.end = self.at = self.at + 1
        while (character := self._next()) not in ("", "{", "[", "]"):
            if character == "}":
                table.end = self.at = self.at + 1
                return
            if not self._pair(table, depth):
                self._take(_SCALAR)
            table.end = self.at

    def _list(self, items: Item, depth: int) -> None:
        items.form = Form.LIST
        items.end = self.at = self.at + 1
        while (character := self._next()) and not self._ends_open_list(items, character):
            if character == "]":
                items.end = self.at = self.at + 1
                return
            start = self.at
            if character != "}":
                self._value(_appended(items, start), depth)
            items.end = self.at = max(self.at, start + 1)

    def _ends_open_list(self, items: Item, character: str) -> bool:
        """Whether what comes next can't be a part of this list."""
        if _HEADER.match(self.text, self.at):
            return True
        if items.key == "layers":
            is_indented = self.text[self.at - 1] in " \t"
            return not is_indented and bool(_PAIR.match(self.text, self.at))
        return character in "{}" or bool(_PAIR.match(self.text, self.at))


def _as_table(item: Item) -> Item:
    """The table in which a dotted key goes on: for a list of tables, its last."""
    if item.form is Form.LIST and item.children:
        return item.children[len(item.children) - 1]
    item.form = Form.TABLE
    return item


def _appended(items: Item, start: int) -> Item:
    index = len(items.children)
    item = items.children[index] = Item(index, items, start, start, start=start, end=start)
    return item
