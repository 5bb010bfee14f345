"""An editor's open files: when each is checked, and which findings the editor is told of."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.workspace import PositionCodec

from convplan.network.configuration import FILE_NAMES
from convplan.project.dependents import Dependents
from convplan.server.files import Files, OpenFile, key_of, path_of
from convplan.server.findings import Findings
from convplan.server.runner import Runner
from convplan.server.scripts import Scripts
from convplan.server.settings import read_settings
from convplan.server.shapes import Shown
from convplan.server.specs import SpecFile
from convplan.server.texts import Text

_REFRESH_AGAIN = 0.3
"""The seconds in which an editor has surely fetched the new hints."""
_QUICK = 0.05
"""Seconds. A spec that takes longer to check is checked only at a pause in typing."""
_PAUSE = 0.3


class Session:
    def __init__(self, server: LanguageServer) -> None:
        self.server = server
        self.files = Files(PositionCodec())
        self.is_shut_down = False
        self._specs: dict[str, SpecFile] = {}
        self._waiting: dict[str, asyncio.TimerHandle] = {}
        self._slow: set[str] = set()
        self._second_refresh: asyncio.TimerHandle | None = None
        self._changed: list[Path] = []  # those whose dependents are yet to be looked for
        self._search: asyncio.Task[None] | None = None
        self._scripts: Scripts | None = None  # None unless the editor has turned Python on

    def begin(self, options: object) -> None:
        """Take the editor's initialisation options."""
        self.files.codec = self.server.workspace.position_codec
        settings = read_settings(options, self._warn)
        if settings.python:
            runner = Runner(settings.time_limit)
            root = self.server.workspace.root_path
            self._scripts = Scripts(self.files, runner, root, self._replace_with_hints, self._log)

    def _warn(self, message: str) -> None:
        params = types.ShowMessageParams(types.MessageType.Warning, f"convplan: {message}")
        self.server.window_show_message(params)

    def _log(self, message: str) -> None:
        self.server.window_log_message(types.LogMessageParams(types.MessageType.Info, message))

    def shut_down(self) -> None:
        self.is_shut_down = True
        for timer in self._waiting.values():
            timer.cancel()
        if self._search:
            self._search.cancel()
        self.stop_worker()

    def stop_worker(self) -> None:
        if self._scripts:
            self._scripts.stop()

    def watch_files(self) -> None:
        """Ask to hear of changes from outside the editor, such as those of a checkout."""
        workspace = self.server.client_capabilities.workspace
        watching = workspace.did_change_watched_files if workspace else None
        if not (watching and watching.dynamic_registration):
            return
        watchers = [types.FileSystemWatcher(glob_pattern="**/*.toml")]
        if self._scripts:
            watchers.append(types.FileSystemWatcher(glob_pattern="**/*.{py,yaml,yml,json}"))
        registration = types.Registration(
            id="convplan",
            method=types.WORKSPACE_DID_CHANGE_WATCHED_FILES,
            register_options=types.DidChangeWatchedFilesRegistrationOptions(watchers=watchers),
        )
        self.server.client_register_capability(types.RegistrationParams([registration]))

    def opened(self, document: types.TextDocumentItem) -> None:
        if not document.uri.startswith(("file:", "untitled:")):
            return  # such as an old version in a view of changes, which has no folder
        file = self.files.add(document.uri, document.language_id, document.version, document.text)
        if file.is_toml:
            self._follow(file)
            self._check_soon(self._readers_of(file.path))
        elif file.is_python and self._scripts:
            self._scripts.check_soon([file.key])

    def changed(self, uri: str, version: int, content: str) -> None:
        if file := self.files.at(uri):
            file.version, file.text = version, Text(content, self.files.codec)
            if file.key in self._specs:
                self._check_soon([file.key, *self._readers_of(file.path)])

    def saved(self, uri: str) -> None:
        file = self.files.at(uri)
        if file and file.is_toml:
            self._check_soon([file.key])
        self.changed_on_disk(uri)
        if file and self._scripts and (file.is_python or _is_configuration(file.path)):
            # Only running a file would tell whether it imports this one.
            keys = self._scripts.checked_files()
            if file.is_python:
                keys.insert(0, file.key)
            self._scripts.check_soon(keys)

    def changed_on_disk(self, uri: str) -> None:
        path = path_of(uri)
        if _is_configuration(path):
            self._check_soon(self._specs)
        key = key_of(path)
        if key in self._specs and key not in self.files.open:
            self._follow(self.files.on_disk(Path(path)))
        self._check_soon(self._readers_of(path))
        self._changed.append(Path(path))
        if self._search is None or self._search.done():
            self._search = asyncio.create_task(self._check_dependents())

    async def _check_dependents(self) -> None:
        """Those of the files that have changed on disk, whether they are open or not."""
        root = self.server.workspace.root_path
        while root and self._changed:
            changed, self._changed = self._changed, []
            dependents = await asyncio.to_thread(Dependents, changed, Path(root))
            for path in await asyncio.to_thread(dependents.specs):
                if path not in changed and key_of(str(path)) not in self._specs:
                    self._follow(self.files.on_disk(path))
            if self._scripts:
                marked = await asyncio.to_thread(dependents.marked_files)
                self._scripts.check_dependents(marked, changed)

    def _follow(self, file: OpenFile) -> None:
        """Check a TOML file, now and whenever what it includes changes."""
        spec = SpecFile(file, self.files)
        if earlier := self._specs.get(file.key):
            spec.findings = earlier.findings  # so that the check withdraws them
        self._specs[file.key] = spec
        self._check_soon([file.key])

    def closed(self, uri: str) -> None:
        file = self.files.at(uri)
        if file is None:
            return
        if timer := self._waiting.pop(file.key, None):
            timer.cancel()
        if spec := self._specs.pop(file.key, None):
            self._replace(spec.findings, None)
        if self._scripts:
            self._scripts.forget(file.key)
        del self.files.open[file.key]
        self._check_soon(self._readers_of(file.path))  # its unsaved text no longer counts

    def spec_at(self, uri: str) -> SpecFile | None:
        file = self.files.at(uri)
        return self._specs.get(file.key) if file else None

    async def hints_are_ready(self, file: OpenFile) -> None:
        """An editor that can't be told of new hints gets its answer once they are there."""
        if file.is_python and self._scripts and not self._takes_refreshes:
            await self._scripts.finished()

    def shown(self, file: OpenFile) -> list[Shown]:
        if file.key not in self._specs:
            return self._scripts.shown(file) if self._scripts else []
        self._check_now()
        # A file of blocks has no shapes of its own, but those of an open spec that includes it.
        for key in (file.key, *self._readers_of(file.path)):
            if shown := self._specs[key].shown(file):
                return shown
        return []

    def actions(self, file: OpenFile, wanted: types.Range) -> list[types.CodeAction]:
        self._check_now()
        actions: list[types.CodeAction] = []
        for findings in self._all_findings():
            actions += [one for one in findings.actions(file.key, wanted) if one not in actions]
        return actions

    def _readers_of(self, path: str) -> list[str]:
        key = key_of(path)
        return [reader for reader, spec in self._specs.items() if key in spec.included]

    def _check_soon(self, keys: Iterable[str]) -> None:
        for key in keys:
            if timer := self._waiting.pop(key, None):
                timer.cancel()
            delay = _PAUSE if key in self._slow else 0
            self._waiting[key] = asyncio.get_running_loop().call_later(delay, self._check, key)

    def _check_now(self) -> None:
        """An answer is about the text as it is, so it can't wait for a pause."""
        for key in list(self._waiting):
            self._check(key)

    def _check(self, key: str) -> None:
        self._waiting.pop(key).cancel()
        spec, start = self._specs[key], time.perf_counter()
        before = spec.findings
        spec.check()
        if time.perf_counter() - start > _QUICK:
            self._slow.add(key)
        else:
            self._slow.discard(key)
        self._replace(before, spec.findings)
        if spec.included:
            self._refresh_hints()

    def _refresh_hints(self) -> None:
        """An editor asks for hints by itself only when their own file is edited."""
        if not self._takes_refreshes:
            return
        refresh = self.server.workspace_inlay_hint_refresh
        refresh(None)
        # If Neovim redraws before the new hints arrive, it keeps the old ones until the next call.
        if self._second_refresh:
            self._second_refresh.cancel()
        self._second_refresh = asyncio.get_running_loop().call_later(_REFRESH_AGAIN, refresh, None)

    @property
    def _takes_refreshes(self) -> bool:
        workspace = self.server.client_capabilities.workspace
        return bool(workspace and workspace.inlay_hint and workspace.inlay_hint.refresh_support)

    def _replace(self, before: Findings | None, after: Findings | None) -> None:
        """Tell the editor of every file in which a check has, or had, something to say."""
        keys = [key for findings in (after, before) if findings for key in findings.by_file]
        self._publish(dict.fromkeys(keys))

    def _replace_with_hints(self, before: Findings | None, after: Findings | None) -> None:
        self._replace(before, after)
        self._refresh_hints()

    def _all_findings(self) -> Iterator[Findings]:
        yield from (spec.findings for spec in self._specs.values() if spec.findings)
        if self._scripts:
            yield from (result.findings for result in self._scripts.results.values())

    def _publish(self, keys: Iterable[str]) -> None:
        for key in list(keys):
            # Several specs may find the same fault in a file that they all include.
            distinct = {
                (str(one.diagnostic.range), one.diagnostic.message): one.diagnostic
                for findings in self._all_findings()
                for one in findings.by_file.get(key, ())
            }
            file = self.files.open.get(key)
            self.server.text_document_publish_diagnostics(
                types.PublishDiagnosticsParams(
                    uri=self.files.uri(key),
                    diagnostics=list(distinct.values()),
                    version=file.version if file else None,
                )
            )


def _is_configuration(path: str) -> bool:
    return PurePath(path).name in FILE_NAMES
