"""Findings, and the exceptions that carry them."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from convplan.text import printable

Severity = Literal["error", "warning", "note"]
Location = tuple[str | int, ...]
"""A path in the document, such as ("layers", 4, "in_features")."""


class Use(NamedTuple):
    """The use of a block that led to a finding inside it."""

    block: str
    name: str
    location: Location
    line: int | None = None


class Diagnostic(NamedTuple):
    """One finding. It has its `location` from the start, and gets line and column to be shown."""

    rule: str
    message: str
    location: Location = ()
    help: str | None = None
    severity: Severity = "error"
    layer: str | None = None
    notes: tuple[str, ...] = ()
    uses: tuple[Use, ...] = ()
    on_key: bool = False  # point at the key, not at its value
    path: str = ""
    line: int | None = None
    column: int | None = None
    end_column: int | None = None
    source_line: str | None = None

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}:{self.column}" if self.line else self.path

    @property
    def all_notes(self) -> tuple[str, ...]:
        """The uses that led here, innermost first, then the notes."""
        uses = (
            f'in block "{use.block}", used as {use.name}'
            + (f" on line {use.line}" if use.line else "")
            for use in self.uses
        )
        return (*uses, *self.notes)

    def to_json(self) -> dict[str, Any]:
        keys = (
            "path",
            "rule",
            "severity",
            "message",
            "layer",
            "line",
            "column",
            "end_column",
            "help",
        )
        return {key: getattr(self, key) for key in keys} | {"notes": list(self.all_notes)}


class SpecError(Exception):
    """The spec has errors. `diagnostics` holds all its findings."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(
            printable(
                f"{d.place}{': ' if d.place else ''}{d.severity}[{d.rule}]: {d.message}"
                + (f" (help: {d.help})" if d.help else "")
            )
            for d in self.diagnostics
        )


class CallError(ValueError):
    """A wrong call, an unreadable file or a missing extra: nothing is known about the spec."""


class LayerError(Exception):
    """A layer can't take its input. The message reads on from the layer's name."""

    def __init__(
        self, rule: str, message: str, key: str | None, help: str, axes: Iterable[int] = ()
    ) -> None:
        super().__init__(message)
        self.rule = rule
        self.message = message
        self.key = key  # the key to point at
        self.help = help  # general advice, until the linter finds a fix that works
        self.axes = tuple(axes)  # the spatial axes at fault

    def __reduce__(self) -> tuple[Any, ...]:
        return LayerError, (self.rule, self.message, self.key, self.help, self.axes)
