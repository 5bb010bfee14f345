"""Findings and their fixes, in the protocol's terms."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from lsprotocol import types

from convplan.diagnostics import Diagnostic, Fix, Related
from convplan.server.files import Files
from convplan.server.texts import Text
from convplan.text import printable

_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "note": types.DiagnosticSeverity.Information,
}


class Finding(NamedTuple):
    diagnostic: types.Diagnostic
    fixes: tuple[Fix, ...]


class Findings:
    """What one check found, in whichever files, placed in the texts that it read."""

    def __init__(
        self, key: str, found: Sequence[Diagnostic], texts: Mapping[str, Text], files: Files
    ) -> None:
        """`key` is the file that was checked. A file that is not in `texts` was read from disk."""
        self._key, self._files, self._texts = key, files, dict(texts)
        self._keys: dict[str, str] = {"": key}
        self.by_file: dict[str, list[Finding]] = {key: []}
        for one in found:
            self._add(one)
            if self._key_of(one.path) != key:
                self._add(self._echo(one))
            for edit in (edit for fix in one.fixes for edit in fix.edits):
                self._text(edit.path)  # kept, to tell later whether the edit still fits

    def _key_of(self, path: str) -> str:
        if path not in self._keys:
            self._keys[path] = self._files.key(path)
        return self._keys[path]

    def _text(self, path: str) -> Text:
        key = self._key_of(path)
        if key not in self._texts:
            self._texts[key] = self._files.saved_text(key)
        return self._texts[key]

    def _echo(self, found: Diagnostic) -> Diagnostic:
        """A finding in another file, at the place in the checked one that leads to it."""
        here = (place for place in found.related if self._key_of(place.path) == self._key)
        leading = next(here, Related(""))
        there = Related("found here", found.path, found.line, found.column)
        return found._replace(
            path="",
            line=leading.line,
            column=leading.column,
            end_line=None,
            end_column=None,
            notes=(f"this is in {found.place}", *found.notes),
            related=(there, *(place for place in found.related if place is not leading)),
        )

    def _add(self, found: Diagnostic) -> None:
        placed = [place for place in found.related if place.line is not None]
        notes = [*(place.message for place in found.related if place.line is None), *found.notes]
        lines = [found.message, *(f"note: {note}" for note in notes)]
        if found.help:
            lines.append(f"help: {found.help}")
        diagnostic = types.Diagnostic(
            range=self._text(found.path).range_of(found),
            message="\n".join(map(printable, lines)),
            severity=_SEVERITIES[found.severity],
            code=found.rule,
            source="convplan",
            related_information=[self._related(place) for place in placed] or None,
        )
        findings = self.by_file.setdefault(self._key_of(found.path), [])
        findings.append(Finding(diagnostic, found.fixes))

    def _related(self, place: Related) -> types.DiagnosticRelatedInformation:
        at = self._text(place.path).position(place.line or 1, place.column or 1)
        uri = self._files.uri(self._key_of(place.path))
        return types.DiagnosticRelatedInformation(
            location=types.Location(uri=uri, range=types.Range(start=at, end=at)),
            message=printable(place.message),
        )

    def actions(self, key: str, wanted: types.Range) -> Iterator[types.CodeAction]:
        """The fixes of the findings on some lines of a file."""
        for diagnostic, fixes in self.by_file.get(key, ()):
            start, end = diagnostic.range.start, diagnostic.range.end
            if start.line > wanted.end.line or end.line < wanted.start.line:
                continue
            for fix in filter(self._still_fits, fixes):
                yield types.CodeAction(
                    title=printable(fix.title),
                    kind=types.CodeActionKind.QuickFix,
                    diagnostics=[diagnostic],
                    is_preferred=fix.safe,
                    edit=self._edit(fix),
                )

    def _still_fits(self, fix: Fix) -> bool:
        """In a text that has changed since the check, an edit would land in the wrong place."""
        return all(
            self._files.text(self._key_of(path)).has_lines_of(self._text(path))
            for path in {edit.path for edit in fix.edits}
        )

    def _edit(self, fix: Fix) -> types.WorkspaceEdit:
        changes: dict[str, list[types.TextEdit]] = {}
        for edit in sorted(fix.edits):
            key = self._key_of(edit.path)
            change = types.TextEdit(range=self._files.text(key).range_of(edit), new_text=edit.text)
            changes.setdefault(self._files.uri(key), []).append(change)
        return types.WorkspaceEdit(changes=changes)
