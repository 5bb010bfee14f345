"""An editor for the tests of the language server, on pytest-lsp's client."""

import asyncio
import re
import sys
from contextlib import asynccontextmanager

import psutil
from lsprotocol import types
from pytest_lsp import ClientServerConfig, client_capabilities

from tests.helpers import ROOT

COMMAND = [sys.executable, "-m", "convplan", "server"]
PATIENCE = 120  # seconds; it only keeps a failing test from hanging
UNITS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
CURSOR = "‸"


@asynccontextmanager
async def started(folder, encoding="utf-16", options=None, refreshes=True, root=ROOT):
    client = await ClientServerConfig(server_command=COMMAND).start()
    capabilities = client_capabilities("neovim")
    capabilities.general = types.GeneralClientCapabilities(position_encodings=[encoding])
    capabilities.workspace.inlay_hint = types.InlayHintWorkspaceClientCapabilities(refreshes)
    capabilities.workspace.did_change_watched_files.dynamic_registration = True
    editor = Editor(client, folder, encoding)

    @client.feature(types.CLIENT_REGISTER_CAPABILITY)
    def register(params):
        editor.registered += [one.method for one in params.registrations]

    @client.feature(types.WORKSPACE_INLAY_HINT_REFRESH)
    def refresh(params):
        editor.refreshes += 1

    await client.initialize_session(
        types.InitializeParams(
            capabilities=capabilities, root_uri=root.as_uri(), initialization_options=options
        )
    )
    try:
        yield editor
    finally:
        if editor.is_running:
            await asyncio.wait_for(client.shutdown_session(), PATIENCE)
        await client.stop()


class Editor:
    """It counts positions by encoding the text, which is not how the server counts them."""

    def __init__(self, client, folder, encoding):
        self.client, self.folder = client, folder
        self.codec, self.unit = UNITS[encoding]
        self.texts, self.version = {}, 0
        self.registered, self.refreshes = [], 0

    @property
    def process(self):
        return psutil.Process(self.client._server.pid)

    @property
    def is_running(self):
        return self.client._server.returncode is None

    def uri(self, name):
        return (self.folder / name).as_uri()

    def document(self, name):
        return types.TextDocumentIdentifier(self.uri(name))

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_bytes(text.encode())
        self.texts[name] = text

    def write_outside(self, name, text):
        """As another program would, which the editor notices."""
        self.write(name, text)
        self.client.diagnostics.clear()
        events = [types.FileEvent(self.uri(name), types.FileChangeType.Changed)]
        self.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams(events))

    def open(self, name, text):
        self.write(name, text)
        self.client.diagnostics.pop(self.uri(name), None)
        language = "python" if name.endswith(".py") else "toml"
        item = types.TextDocumentItem(self.uri(name), language, self.version, text)
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))

    def change(self, name, text):
        self.texts[name] = text
        self.version += 1
        self.client.diagnostics.clear()
        document = types.VersionedTextDocumentIdentifier(version=self.version, uri=self.uri(name))
        changes = [types.TextDocumentContentChangeWholeDocument(text)]
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, changes))

    def save(self, name, text):
        self.change(name, text)
        self.write(name, text)
        self.client.text_document_did_save(types.DidSaveTextDocumentParams(self.document(name)))

    def close(self, name):
        self.client.diagnostics.clear()
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(self.document(name)))

    async def findings(self, name):
        """Those that the server publishes after the last change."""
        async with asyncio.timeout(PATIENCE):
            while self.uri(name) not in self.client.diagnostics:
                await asyncio.sleep(0.005)
        return list(self.client.diagnostics[self.uri(name)])

    async def rules(self, name):
        return [finding.code for finding in await self.findings(name)]

    def position(self, name, offset):
        *above, line = re.split(r"\r\n|\r|\n", self.texts[name][:offset])
        return types.Position(len(above), len(line.encode(self.codec)) // self.unit)

    def position_of(self, name, words):
        return self.position(name, self.texts[name].index(words))

    def offset(self, name, position):
        lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n|$)", self.texts[name])
        before = lines[position.line].encode(self.codec)[: position.character * self.unit]
        return len("".join(lines[: position.line]) + before.decode(self.codec))

    def between(self, name, place):
        return self.texts[name][self.offset(name, place.start) : self.offset(name, place.end)]

    def edited(self, name, edits):
        text = self.texts[name]
        for edit in reversed(edits):
            start, end = self.offset(name, edit.range.start), self.offset(name, edit.range.end)
            text = text[:start] + edit.new_text + text[end:]
        return text

    def whole(self, name):
        return types.Range(types.Position(0, 0), self.position(name, len(self.texts[name])))

    async def hints(self, name):
        params = types.InlayHintParams(self.document(name), self.whole(name))
        return list(await self.client.text_document_inlay_hint_async(params))

    async def labels(self, name):
        """The hints by their line, from 0."""
        return {hint.position.line: hint.label for hint in await self.hints(name)}

    async def hover(self, name, words):
        params = types.HoverParams(self.document(name), self.position_of(name, words))
        hover = await self.client.text_document_hover_async(params)
        return hover and hover.contents.value

    async def actions(self, name, place=None):
        context = types.CodeActionContext(diagnostics=[])
        params = types.CodeActionParams(self.document(name), place or self.whole(name), context)
        return list(await self.client.text_document_code_action_async(params))

    async def definition(self, name, words):
        """Where the last character of `words` leads."""
        at = self.position(name, self.texts[name].index(words) + len(words) - 1)
        params = types.DefinitionParams(self.document(name), at)
        return await self.client.text_document_definition_async(params)

    async def completions(self, name, marked):
        """For each label that is offered at the cursor, the text once it is accepted."""
        self.open(name, marked.replace(CURSOR, ""))
        at = self.position(name, marked.index(CURSOR))
        params = types.CompletionParams(self.document(name), at)
        items = await self.client.text_document_completion_async(params)
        return {item.label: self.edited(name, [item.text_edit]) for item in items}
