"""A TOML file in the editor: whether it is a spec, its findings, and its last good shapes."""

import logging
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from convplan.api.planning import check
from convplan.diagnostics import CallError, Diagnostic, SpecError
from convplan.network.configuration import is_excluded
from convplan.planner.plan import Plan
from convplan.server import NOT_CHECKED
from convplan.server.files import Files, OpenFile, key_of, path_of
from convplan.server.findings import Findings
from convplan.server.moves import moved
from convplan.server.names import SpecNames
from convplan.server.outline import CURSOR, Item, read_outline
from convplan.server.shapes import Shown, details_of, label_of_rows, rows_by_location
from convplan.server.texts import Text
from convplan.spec.includes import MAX_FILES, included_path, read_regular_file, with_includes
from convplan.spec.model import Network
from convplan.spec.recognise import could_be_spec, has_words_of_spec, is_block_file, is_spec
from convplan.spec.source import Source, decode
from convplan.text import described

_COMMA = re.compile(r"(?:[ \t]*,)?")


class _Planned:
    """A plan, and the texts that it was made from. Its shapes are placed when they are wanted."""

    def __init__(self, plan: Plan, source: Source, texts: Mapping[str, Text], files: Files) -> None:
        self.plan = plan
        self._source = source
        self._texts = texts
        self._keys = {file.path: files.key(file.path) for file in (source, *source.included)}

    def shown(self, file: OpenFile) -> list[Shown]:
        """The shapes in the spec or in a file that it includes, at their places as it is now."""
        if file.key not in self._shown:
            return []
        return moved(self._shown[file.key], self._texts[file.key].lines, file.text.lines)

    @cached_property
    def _shown(self) -> dict[str, list[Shown]]:
        roots = {key: read_outline(text.content) for key, text in self._texts.items()}
        shown: dict[str, list[Shown]] = {}
        for location, rows in rows_by_location(self.plan).items():
            home = self._source.home(location)
            key = self._keys[home.file.path]
            if key in roots and (table := roots[key].at(home.location)):
                one = Shown(
                    start=table.start,
                    end=table.end,
                    anchor=_anchor(table, self._texts[key]),
                    label=label_of_rows(rows),
                    details=details_of(rows, self.plan),
                )
                shown.setdefault(key, []).append(one)
        return shown


def _anchor(table: Item, text: Text) -> int:
    """After an inline table and its comma. Below a header, after the `type`."""
    if not table.is_inline:
        return (table.get("type") or table).end
    comma = _COMMA.match(text.content, table.end)
    return comma.end() if comma else table.end


class SpecFile:
    """A spec or a file of blocks, or any other TOML file, which may yet become one."""

    def __init__(self, file: OpenFile, files: Files) -> None:
        self.file = file
        self.files = files
        self.findings: Findings | None = None
        """None while the file is not known to be convplan's."""
        self.included: set[str] = set()
        """The files that the last check read, or looked for."""
        self._latest: _Planned | None = None
        self._complete: _Planned | None = None

    def check(self) -> None:
        texts = {self.file.key: self.file.text}
        found = self._check(texts)
        self.included = {key_of(path_of(self.files.uri(key))) for key in texts} - {self.file.key}
        if found is None:
            self.findings = self._latest = self._complete = None
        else:
            self.findings = Findings(self.file.key, found, texts, self.files)

    def _check(self, texts: dict[str, Text]) -> tuple[Diagnostic, ...] | None:
        """The findings, if the file is convplan's. Each file that is read is added to `texts`."""
        if is_excluded(Path(self.file.path)):
            return None

        def read(path: str) -> bytes:
            key = self.files.key(path)
            texts[key] = self.files.text(key)
            if key in self.files.open:
                return texts[key].encoded()
            return read_regular_file(path)

        was_ours = self.findings is not None
        try:
            source = decode(self.file.path, self.file.text.encoded())
        except SpecError as error:
            is_ours = was_ours or has_words_of_spec(self.file.text.content)
            return error.diagnostics if is_ours else None
        data = source.data
        if not (is_spec(data) or is_block_file(data) or (was_ours and could_be_spec(data))):
            return None
        try:
            source = with_includes(source, read)
            checked = check(source)
        except SpecError as error:
            return error.diagnostics
        except CallError as error:
            return (Diagnostic(NOT_CHECKED, str(error)),)
        except Exception as error:  # earlier findings must not pass for those of this text
            logging.exception("the check of %s failed", self.file.path)
            return (Diagnostic(NOT_CHECKED, f"the check stopped with {described(error)}"),)
        if checked.plan:
            self._latest = _Planned(checked.plan, source, texts, self.files)
            if checked.plan.complete:
                self._complete = self._latest
        return checked.diagnostics

    def shown(self, file: OpenFile) -> list[Shown]:
        """The shapes that this spec's layers have in a file."""
        if self._latest is None:
            return []
        shown, lines = self._latest.shown(file), file.text.lines
        # A shape error leaves the shapes after it unknown. A half-written layer leaves them as
        # they were, for all that is known.
        is_half_written = not self._latest.plan.complete and not self._latest.plan.graph.failures
        if is_half_written and self._complete:
            taken = {lines.position(one.anchor)[0] for one in shown}
            for one in self._complete.shown(file):
                if lines.position(one.anchor)[0] not in taken:
                    shown.append(one._replace(label=f"{one.label}?"))
        return shown

    def names(self, content: str) -> SpecNames | None:
        """The names in a version of the file's text; None if that is not convplan's."""
        root = read_outline(content)
        if self.findings is None and not _begins_as_spec(root):
            return None
        outlines, waiting = {self.file.key: root}, [(self.file.path, root)]
        while waiting and len(outlines) <= MAX_FILES:
            includer, outline = waiting.pop()
            for item in outline.members("include"):
                if not item.word.isprintable():  # it holds the cursor, or is no path
                    continue
                path = included_path(includer, item.word)
                if (key := self.files.key(path)) not in outlines:
                    outlines[key] = read_outline(self.files.text(key).content)
                    waiting.append((path, outlines[key]))
        return SpecNames(self.file.key, outlines)


def _begins_as_spec(root: Item) -> bool:
    """Whether a new file has only a spec's keys so far, and one that takes layers or an input."""
    keys = {str(key) for key in root.children if CURSOR not in str(key)}
    return keys <= Network.model_fields.keys() and bool(keys & {"layers", "input", "blocks"})
