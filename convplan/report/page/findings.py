"""The list of findings on the page."""

from collections.abc import Iterator, Sequence

from click import unstyle

from convplan.diagnostics import Diagnostic
from convplan.report.findings import render_finding, verdict
from convplan.report.marks import finding_anchor
from convplan.report.page.layers import row_anchor
from convplan.report.rows import TableRow
from convplan.report.svg import safe, shortened

_MOST_LETTERS = 120  # before, in and after the highlighted part of a source line


def _source_line(found: Diagnostic) -> list[str]:
    """The line with its fault highlighted. A terminal's carets would go astray where it wraps."""
    if found.source_line is None or found.column is None:
        return []
    line, start = found.source_line.replace("\t", " "), found.column - 1
    stop = max(found.marked_columns.stop, start + 1)
    before, fault, after = (
        safe(shortened(part, _MOST_LETTERS))
        for part in (line[:start].lstrip(), line[start:stop], line[stop:])
    )
    return [f"  {found.line} | {before}<mark>{fault}</mark>{after}"]


def finding_text(found: Diagnostic) -> str:
    """A finding as a terminal words it, for a `pre` element."""
    lines = unstyle(render_finding(found._replace(source_line=None))).split("\n")
    # The source line belongs below the message and the place.
    return "\n".join([*map(safe, lines[:2]), *_source_line(found), *map(safe, lines[2:])])


def render_findings(findings: Sequence[Diagnostic], rows: Sequence[TableRow]) -> Iterator[str]:
    """Each finding, with a link to its row where it has one."""
    if not findings:
        yield "<p>There are none.</p>"
        return
    yield f"<p>{unstyle(verdict(findings))}</p>"
    row_of = {mark.number: position for position, row in enumerate(rows) for mark in row.own_marks}
    for number, found in enumerate(findings, 1):
        yield f'<div class="finding {found.severity}" id="{finding_anchor(number)}">'
        yield f'<pre class="{found.severity}">{finding_text(found)}</pre>'
        if number in row_of:
            name = safe(found.layer or "")
            yield f'<a href="#{row_anchor(row_of[number])}">Show {name} in the table</a>'
        yield "</div>"
