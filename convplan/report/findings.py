"""Findings for a terminal, in the manner of rustc: the message, the line, the cause and the fix."""

from collections import Counter
from collections.abc import Iterable
from unicodedata import combining, east_asian_width

from click import style

from convplan.diagnostics import Diagnostic
from convplan.text import count, printable

_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}
_LINE_WIDTH = 160


def _character_width(character: str) -> int:
    if combining(character):
        return 0
    return 2 if east_asian_width(character) in "WF" else 1


def _width(text: str) -> int:
    """How many of a terminal's columns the text takes."""
    return sum(map(_character_width, text))


def _snippet(found: Diagnostic) -> list[str]:
    if found.source_line is None or found.column is None:
        return []
    line, start = found.source_line, found.marked_columns.start
    stop = min(found.marked_columns.stop, start + _LINE_WIDTH // 2)
    first = max(start - _LINE_WIDTH // 2, 0) if len(line) > _LINE_WIDTH else 0
    before, marked, after = (
        printable(part.replace("\t", "  "))
        for part in (
            line[first:start],
            line[start:stop],
            line[max(start, stop) : first + _LINE_WIDTH],
        )
    )
    if first > 0:
        before = "…" + before
    if len(line) > first + _LINE_WIDTH:
        after += "…"
    carets = style("^" * max(_width(marked), 1), fg=_COLOURS[found.severity], bold=True)
    number = str(found.line)
    return [
        f"{style(f'{number} |', fg='blue')} {before}{marked}{after}",
        f"{style(' ' * len(number) + ' |', fg='blue')} {' ' * _width(before)}{carets}",
    ]


def render_finding(found: Diagnostic) -> str:
    label = style(f"{found.severity}[{found.rule}]", fg=_COLOURS[found.severity], bold=True)
    lines = [f"{label}: {style(printable(found.message), bold=True)}"]
    if found.place:
        lines.append(f"{style('-->', fg='blue')} {printable(found.place)}")
    lines += _snippet(found)
    lines += [f"{style('note', bold=True)}: {printable(note)}" for note in found.all_notes]
    if found.help:
        lines.append(f"{style('help', fg='green', bold=True)}: {printable(found.help)}")
    return "\n  ".join(lines)


def render_findings(diagnostics: Iterable[Diagnostic]) -> str:
    return "\n\n".join(map(render_finding, diagnostics))


def verdict(diagnostics: Iterable[Diagnostic]) -> str:
    """`ok`, or `1 error, 2 warnings`."""
    counts = Counter[str](found.severity for found in diagnostics)
    words = [
        style(count(counts[severity], severity), fg=colour)
        for severity, colour in _COLOURS.items()
        if severity in counts
    ]
    if "error" not in counts and "warning" not in counts:
        words.insert(0, style("ok", fg="green"))
    return ", ".join(words)
