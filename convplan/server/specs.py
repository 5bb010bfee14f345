"""A TOML file in the editor: whether it is a spec, its findings, and its last good shapes."""

import re
from functools import cached_property

from convplan.api.planning import Checked, check
from convplan.diagnostics import CallError, Diagnostic, SpecError
from convplan.planner.plan import Plan
from convplan.server.files import Files, OpenFile
from convplan.server.findings import Findings
from convplan.server.moves import moved
from convplan.server.names import Names
from convplan.server.outline import CURSOR, Item, read_outline
from convplan.server.shapes import Shown, details_of, label_of_rows, rows_by_location
from convplan.server.texts import Text
from convplan.spec.model import Network
from convplan.spec.recognise import could_be_spec, has_words_of_spec, is_spec
from convplan.spec.source import Source, parse

_COMMA = re.compile(r"(?:[ \t]*,)?")


class _Planned:
    """A plan, and the text that it was made from. Its shapes are placed when they are wanted."""

    def __init__(self, plan: Plan, text: Text) -> None:
        self.plan = plan
        self.text = text

    @cached_property
    def shown(self) -> list[Shown]:
        root = read_outline(self.text.content)
        return [
            Shown(
                start=table.start,
                end=table.end,
                anchor=self._anchor(table),
                label=label_of_rows(rows),
                details=details_of(rows, self.plan),
            )
            for location, rows in rows_by_location(self.plan).items()
            if (table := root.at(location))
        ]

    def _anchor(self, table: Item) -> int:
        """After an inline table and its comma. Below a header, after the `type`."""
        if not table.is_inline:
            return (table.get("type") or table).end
        comma = _COMMA.match(self.text.content, table.end)
        return comma.end() if comma else table.end


class SpecFile:
    def __init__(self, file: OpenFile, files: Files) -> None:
        self.file = file
        self.files = files
        self.findings: Findings | None = None
        """None while the file is not known to be convplan's."""
        self._latest: _Planned | None = None
        self._complete: _Planned | None = None

    def check(self) -> None:
        text, key = self.file.text, self.file.key
        checked = self._checked()
        if checked is None:
            self.findings = self._latest = self._complete = None
            return
        self.findings = Findings(key, checked.diagnostics, {key: text}, self.files)
        if checked.plan:
            self._latest = _Planned(checked.plan, text)
            if checked.plan.complete:
                self._complete = self._latest

    def _checked(self) -> Checked | None:
        content = self.file.text.content
        was_spec = self.findings is not None
        try:
            source = parse(self.file.path, content)
        except SpecError as error:
            is_ours = was_spec or has_words_of_spec(content)
            return Checked(error.diagnostics, None) if is_ours else None
        if not self._is_ours(source, was_spec):
            return None
        try:
            return check(source)
        except CallError as error:
            return Checked((Diagnostic("not-checked", str(error)),), None)

    def _is_ours(self, source: Source, was_spec: bool) -> bool:
        return is_spec(source.data) or (was_spec and could_be_spec(source.data))

    def shown(self) -> list[Shown]:
        """The shapes, at their places in the text as it is now."""
        if self._latest is None:
            return []
        latest, now = self._latest, self.file.text
        shown = moved(latest.shown, latest.text.lines, now.lines)
        # A shape error leaves the shapes after it unknown. A half-written layer leaves them as
        # they were, for all that is known.
        if self._complete and self._complete is not latest and not latest.plan.graph.failures:
            taken = {now.lines.position(one.anchor)[0] for one in shown}
            for one in moved(self._complete.shown, self._complete.text.lines, now.lines):
                if now.lines.position(one.anchor)[0] not in taken:
                    shown.append(one._replace(label=f"{one.label}?"))
        return shown

    def names(self, content: str) -> Names | None:
        """The names in a version of the file's text; None if that is not convplan's."""
        root = read_outline(content)
        if self.findings is None and not _begins_as_spec(root):
            return None
        return Names(self.file.key, {self.file.key: root})


def _begins_as_spec(root: Item) -> bool:
    """Whether a new file has only a spec's keys so far, and one that takes layers or an input."""
    keys = {str(key) for key in root.children if CURSOR not in str(key)}
    return keys <= Network.model_fields.keys() and bool(keys & {"layers", "input", "blocks"})
