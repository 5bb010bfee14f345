"""A diff for a terminal, and for a comment on a pull request."""

from __future__ import annotations

from typing import TYPE_CHECKING

from click import style

from convplan.differences.meaning import extent
from convplan.report.compare import figures_of, growth, total_cell
from convplan.report.grid import as_text, grid
from convplan.report.incomplete import UNKNOWN
from convplan.text import dims, printable, quoted

if TYPE_CHECKING:
    from convplan.differences.result import Change, Diff, Values

_MARKS = {"added": "+", "removed": "-", "changed": "~", "reshaped": " "}
_COLOURS = {"added": "green", "removed": "red", "changed": "yellow", "reshaped": None}


def _value(value: object) -> str:
    if isinstance(value, tuple) and all(isinstance(item, int) for item in value):
        return dims(value)
    if not isinstance(value, str):
        value = quoted(value)
    return value.replace('"', "")


def _settings(values: Values) -> str:
    return ", ".join(f"{key} {_value(old)} → {_value(new)}" for key, (old, new) in values.items())


def _cells(change: Change) -> list[str]:
    """The layer, what it is or what became of it, and its output."""
    old, new = change.old_shape, change.new_shape
    name, what, output = change.name, change.description, str(new or old)
    if old and new and extent(old) != extent(new):
        output = f"{old} → {new}"
    if change.settings:
        what = f"{change.type}: {_settings(change.settings)}"
        if change.old_name != name:
            name += f" (was {change.old_name})"
    return [name, what, output]


def _totals(diff: Diff, table_format: str) -> str:
    rows = []
    for key, label in figures_of([diff.old, diff.new]).items():
        old, new = (getattr(plan.totals, key) for plan in (diff.old, diff.new))
        is_partial = key in (*diff.old.totals.at_least, *diff.new.totals.at_least)
        if old or new or is_partial:
            if is_partial:
                change = [UNKNOWN, ""]
            elif isinstance(old, int) and isinstance(new, int) and old != new:
                change = [f"{new - old:+,}", growth(old, new)]
            else:
                change = ["", ""]
            rows.append([label, total_cell(diff.old, key), total_cell(diff.new, key), *change])
    headers = ["Total", "Old", "New", "Change", "%"]
    return grid(headers, rows, ["left", *["right"] * 4], table_format)


def _remarks(diff: Diff) -> list[str]:
    remarks = [f"note: {note}" for note in diff.notes]
    if diff.network:
        remarks.insert(0, f"changed: {_settings(diff.network)}")
    return remarks


def render_text(diff: Diff) -> str:
    """With colour codes."""
    rows = [list(map(printable, _cells(change))) for change in diff.changes]
    # One long cell does not push all other rows apart.
    widths = [max((n for row in rows if (n := len(row[i])) <= 48), default=0) for i in (0, 1)]
    lines = [
        style(
            f"{_MARKS[change.change]} {name:{widths[0]}}  {what:{widths[1]}}  {output}",
            fg=_COLOURS[change.change],
        )
        for change, (name, what, output) in zip(diff.changes, rows, strict=True)
    ]
    title = style(printable(f"{diff.old.name} → {diff.new.name}: {diff.summary}"), bold=True)
    remarks = "\n".join(map(printable, _remarks(diff)))
    return "\n\n".join(filter(None, [title, "\n".join(lines), _totals(diff, "text"), remarks]))


def render_markdown(diff: Diff) -> str:
    names = as_text(f"{diff.old.name} → {diff.new.name}", "markdown")
    parts = [f"### {names}", f"**{diff.summary.capitalize()}**"]
    if rows := [[change.change, *_cells(change)] for change in diff.changes]:
        parts.append(grid(["Change", "Layer", "What", "Output"], rows, ["left"] * 4, "markdown"))
    remarks = (as_text(remark, "markdown") for remark in _remarks(diff))
    totals = _totals(diff, "markdown").replace("\\+", " +")  # a sign needs no escape
    return "\n\n".join([*parts, totals, *remarks])
