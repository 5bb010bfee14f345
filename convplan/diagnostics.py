"""Findings, and the exceptions that carry them."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from convplan.text import printable

Severity = Literal["error", "warning", "note"]
Location = tuple[str | int, ...]
"""A path in the document, such as ("layers", 4, "in_features")."""


class Edit(NamedTuple):
    """New text for a stretch of a file.

    Lines and columns count from 1, columns count characters, and the end is the first character
    that stays. A byte order mark is not counted. The text has the file's own line ends.
    """

    path: str
    line: int
    column: int
    end_line: int
    end_column: int
    text: str


class Fix(NamedTuple):
    """Edits that mend a finding. They do not overlap, and are applied all or not at all."""

    title: str
    safe: bool  # it keeps the network that is meant, and saved weights still fit
    edits: tuple[Edit, ...]

    def to_json(self) -> dict[str, Any]:
        edits = [edit._asdict() for edit in self.edits]
        return {"title": self.title, "safe": self.safe, "edits": edits}


class Related(NamedTuple):
    """Another place that bears on a finding, such as where a layer is called.

    A place in a spec starts as a `location`, and gets its path, line and column to be shown.
    """

    message: str
    path: str = ""
    line: int | None = None
    column: int | None = None
    location: Location = ()

    def as_note(self, beside: str) -> str:
        """The message and the place, for a finding in the file `beside`."""
        if self.line is None:
            return self.message
        if self.location and self.path == beside:
            return f"{self.message} on line {self.line}"
        return f"{self.message} at {self.path}:{self.line}"

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("path", "line", "column", "message")}


class Use(NamedTuple):
    """A use of a block in a spec."""

    block: str
    name: str
    location: Location

    def as_related(self) -> Related:
        return Related(f'in block "{self.block}", used as {self.name}', location=self.location)


_JSON_KEYS = (
    "path",
    "rule",
    "severity",
    "message",
    "layer",
    "line",
    "column",
    "end_line",
    "end_column",
    "help",
)


class Diagnostic(NamedTuple):
    """One finding. In a spec it starts with a `location`, and gets line and column to be shown."""

    rule: str
    message: str
    location: Location = ()
    help: str | None = None
    severity: Severity = "error"
    layer: str | None = None
    notes: tuple[str, ...] = ()
    related: tuple[Related, ...] = ()  # the uses of blocks come innermost first
    on_key: bool = False  # point at the key, not at its value
    path: str = ""
    line: int | None = None
    column: int | None = None
    end_line: int | None = None
    end_column: int | None = None  # the first character after it, in `end_line`
    source_line: str | None = None  # the text of `line`
    fixes: tuple[Fix, ...] = ()  # alternatives, the best first
    says: str = ""  # the message without the layer's name, where it opens with that
    facts: object = None  # a record from `graph/code.py` of why a framework refuses the layer

    def naming(self, layer: str) -> "Diagnostic":
        """The finding, with its layer called by another name."""
        if not self.says:
            return self
        return self._replace(message=f"{layer} {self.says}")

    @property
    def place(self) -> str:
        if not self.line:
            return self.path
        return f"{self.path}:{self.line}:{self.column or 1}"

    @property
    def marked_columns(self) -> range:
        """The part of `source_line` that is at fault, counted from 0."""
        start = (self.column or 1) - 1
        if self.line and self.end_line and self.end_line > self.line:
            return range(start, len(self.source_line or ""))
        return range(start, max(start, (self.end_column or 0) - 1))

    @property
    def all_notes(self) -> tuple[str, ...]:
        """The related places in words, then the notes."""
        return (*(place.as_note(beside=self.path) for place in self.related), *self.notes)

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _JSON_KEYS} | {
            "notes": list(self.all_notes),
            "related": [place.to_json() for place in self.related],
            "fixes": [fix.to_json() for fix in self.fixes],
        }


class SpecError(Exception):
    """The spec has errors. `diagnostics` holds all its findings."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(_one_line, self.diagnostics))


def _one_line(found: Diagnostic) -> str:
    line = f"{found.severity}[{found.rule}]: {found.message}"
    if found.place:
        line = f"{found.place}: {line}"
    if found.help:
        line += f" (help: {found.help})"
    return printable(line)


class CallError(ValueError):
    """A wrong call, an unreadable file or a missing extra: nothing is known about the spec."""


class LayerError(Exception):
    """A layer can't take its input. The message reads on from the layer's name."""

    def __init__(
        self,
        rule: str,
        message: str,
        key: str | None,
        help: str,
        axes: Iterable[int] = (),
        facts: object = None,
    ) -> None:
        super().__init__(message)
        self.rule = rule
        self.message = message
        self.key = key  # the key to point at
        self.help = help  # general advice, until the linter finds a fix that works
        self.axes = tuple(axes)  # the spatial axes at fault
        self.facts = facts  # for the finding

    def __reduce__(self) -> tuple[Any, ...]:
        return LayerError, (self.rule, self.message, self.key, self.help, self.axes, self.facts)
