"""Marked Python files in the editor: their turns with the worker, and what it found."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from convplan.diagnostics import Diagnostic
from convplan.network.configuration import is_excluded
from convplan.network.marks import has_marks
from convplan.server import NOT_CHECKED
from convplan.server.files import Files, OpenFile, key_of
from convplan.server.findings import Findings
from convplan.server.marked import FileCheck, LineShape
from convplan.server.moves import moved
from convplan.server.runner import NoAnswer, Runner
from convplan.server.shapes import Shown
from convplan.server.texts import Text
from convplan.server.worker import CheckRequest


class LastCheck:
    """What the last check of a file found, in it and in the modules that it imports."""

    def __init__(self, file: OpenFile, answer: FileCheck, files: Files) -> None:
        self._files = files
        self._shapes: dict[str, list[LineShape]] = {}
        for path, shapes in answer.shapes.items():
            self._shapes.setdefault(files.key(path), []).extend(shapes)
        self._texts = {key: files.saved_text(key) for key in {file.key, *self._shapes}}
        self.findings = Findings(file.key, answer.findings, self._texts, files)

    def shown(self, key: str) -> list[Shown]:
        """The shapes in one file, at their places in its text as it is now."""
        if key not in self._shapes:
            return []
        text = self._texts[key]
        shown = [_placed(one, text) for one in self._shapes[key] if one.line <= text.last_line]
        return moved(shown, text.lines, self._files.text(key).lines)


def _placed(shape: LineShape, text: Text) -> Shown:
    written, start = text.lines.line(shape.line), text.lines.offset(shape.line, 1)
    end = start + len(written)
    return Shown(
        start=end - len(written.lstrip()),
        end=end,
        anchor=end,
        label=shape.label,
        details=shape.details,
    )


def _time_of_change(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:  # it has been deleted
        return time.time()


class Scripts:
    """Checks files one after another, while the server goes on answering."""

    def __init__(
        self,
        files: Files,
        runner: Runner,
        root: str | None,
        replace: Callable[[Findings | None, Findings | None], None],
        log: Callable[[str], None],
    ) -> None:
        """`replace` is told of a file's earlier findings, and of its new ones."""
        self.results: dict[str, LastCheck] = {}
        self._runner = runner
        self._files = files
        self._root = root
        self._replace = replace
        self._log = log
        self._waiting: dict[str, None] = {}
        self._started: dict[str, float] = {}
        self._running: str | None = None
        self._task: asyncio.Task[None] | None = None

    def check_soon(self, keys: Iterable[str]) -> None:
        self._waiting = dict.fromkeys([*keys, *self._waiting])
        if self._running in self._waiting:
            self._runner.hurry()
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work())

    def check_dependents(self, marked: Iterable[Path], changed: Sequence[Path]) -> None:
        """A marked file that nobody has opened is not run for a change of its own."""
        latest = max(map(_time_of_change, changed))
        keys = []
        for path in marked:
            key = key_of(str(path))
            is_wanted = key in self._files.open or key in self.results or path not in changed
            if is_wanted and self._started.get(key, 0) < latest:  # else a save has started it
                keys.append(key)
        self.check_soon(keys)

    def checked_files(self) -> list[str]:
        """The open files that have been checked, or are being checked."""
        keys = list(self.results)
        if self._running:
            keys.append(self._running)
        return keys

    def shown(self, file: OpenFile) -> list[Shown]:
        """The shapes from the file's own marks, or else from an open file that imports it."""
        for key in (file.key, *self.results):
            if key in self.results and (shown := self.results[key].shown(file.key)):
                return shown
        return []

    def forget(self, key: str) -> None:
        self._waiting.pop(key, None)
        if key == self._running:
            self._runner.hurry()
        if result := self.results.pop(key, None):
            self._replace(result.findings, None)

    async def finished(self) -> None:
        if self._task:
            await asyncio.wait([self._task])

    def stop(self) -> None:
        self._waiting.clear()
        if self._task and not self._task.done():
            self._task.cancel()
        self._runner.stop()

    async def _work(self) -> None:
        while self._waiting:
            key = self._running = next(iter(self._waiting))
            del self._waiting[key]
            self._started[key] = time.time()
            was_open = key in self._files.open
            file = self._files.open.get(key) or self._files.on_disk(Path(key))
            answer = await self._answer(file)
            self._running = None
            is_closed = was_open and key not in self._files.open
            if key in self._waiting:
                continue  # it has changed again
            if answer is None or is_closed:
                self.forget(key)
            else:
                before = self.results.get(key)
                self.results[key] = LastCheck(file, answer, self._files)
                self._replace(before.findings if before else None, self.results[key].findings)

    async def _answer(self, file: OpenFile) -> FileCheck | None:
        """None for a file that has no mark or is excluded, of which nothing is run."""
        path = Path(file.path)
        if not has_marks(path) or is_excluded(path):
            return None
        folder = path.parent
        if self._root and folder.is_relative_to(self._root):
            folder = Path(self._root)
        try:
            answer = await self._runner.check(CheckRequest(path=file.path, folder=str(folder)))
        except NoAnswer as reason:
            found = Diagnostic(NOT_CHECKED, f"{path.name} {reason.what}", help=reason.help)
            return FileCheck(findings=(found,), shapes={})
        if answer.printed:
            self._log(f"{path.name}:\n{answer.printed}")
        return answer
