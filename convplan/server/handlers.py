"""The protocol's messages, each handed to the session."""

import re
import sys
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidRequest
from pygls.lsp.server import LanguageServer
from pygls.protocol import LanguageServerProtocol

from convplan.server.completion import complete, with_cursor
from convplan.server.session import Session
from convplan.version import __version__


class _Protocol(LanguageServerProtocol):
    def handle_message(self, message: Any) -> None:
        """pygls drops a request that comes after `shutdown`, and the editor would wait for ever."""
        is_request = hasattr(message, "id") and hasattr(message, "method")
        if is_request and _SESSION.is_shut_down:
            refusal = JsonRpcInvalidRequest("the server has been shut down")
            self._send_response(message.id, error=refusal.to_response_error())
        else:
            super().handle_message(message)


_SERVER = LanguageServer(
    "convplan",
    __version__,
    protocol_cls=_Protocol,
    # pygls applies partial changes at the wrong line after a character such as U+2028.
    text_document_sync_kind=types.TextDocumentSyncKind.Full,
)
_SESSION = Session(_SERVER)


def serve() -> int:
    """Answer the editor until it leaves, and return the exit status that the protocol asks for."""
    try:
        _SERVER.start_io(sys.stdin.buffer, sys.stdout.buffer)
    finally:
        _SESSION.stop_worker()
    return 0 if _SESSION.is_shut_down else 1


@_SERVER.feature(types.INITIALIZE)
def _initialize(params: types.InitializeParams) -> None:
    _SESSION.begin(params.initialization_options)


@_SERVER.feature(types.INITIALIZED)
def _initialized(params: types.InitializedParams) -> None:
    _SESSION.watch_files()


@_SERVER.feature(types.SHUTDOWN)
def _shutdown(params: None) -> None:
    _SESSION.shut_down()


@_SERVER.feature(types.WORKSPACE_DID_CHANGE_CONFIGURATION)
def _did_change_settings(params: types.DidChangeConfigurationParams) -> None:
    """Settings may come from a file in the workspace, so only the initialisation options count."""


@_SERVER.feature(types.TEXT_DOCUMENT_DID_OPEN)
def _did_open(params: types.DidOpenTextDocumentParams) -> None:
    _SESSION.opened(params.text_document)


@_SERVER.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def _did_change(params: types.DidChangeTextDocumentParams) -> None:
    document = params.text_document
    for change in params.content_changes:
        _SESSION.changed(document.uri, document.version, change.text)


@_SERVER.feature(types.TEXT_DOCUMENT_DID_SAVE)
def _did_save(params: types.DidSaveTextDocumentParams) -> None:
    _SESSION.saved(params.text_document.uri)


@_SERVER.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _did_close(params: types.DidCloseTextDocumentParams) -> None:
    _SESSION.closed(params.text_document.uri)


@_SERVER.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def _did_change_on_disk(params: types.DidChangeWatchedFilesParams) -> None:
    for change in params.changes:
        _SESSION.changed_on_disk(change.uri)


@_SERVER.feature(
    types.TEXT_DOCUMENT_CODE_ACTION,
    types.CodeActionOptions(code_action_kinds=[types.CodeActionKind.QuickFix]),
)
def _code_actions(params: types.CodeActionParams) -> list[types.CodeAction]:
    file, kinds = _SESSION.files.at(params.text_document.uri), params.context.only
    if file is None or (kinds and types.CodeActionKind.QuickFix not in kinds):
        return []
    return _SESSION.actions(file, params.range)


@_SERVER.feature(types.TEXT_DOCUMENT_INLAY_HINT)
async def _inlay_hints(params: types.InlayHintParams) -> list[types.InlayHint]:
    file = _SESSION.files.at(params.text_document.uri)
    if file is None:
        return []
    await _SESSION.hints_are_ready(file)
    start, end = file.text.offset(params.range.start), file.text.offset(params.range.end)
    return [
        types.InlayHint(
            position=file.text.position_at(shown.anchor),
            label=shown.label,
            kind=types.InlayHintKind.Type,
            padding_left=True,
        )
        for shown in sorted(_SESSION.shown(file))
        if start <= shown.anchor <= end
    ]


@_SERVER.feature(types.TEXT_DOCUMENT_HOVER)
def _hover(params: types.HoverParams) -> types.Hover | None:
    file = _SESSION.files.at(params.text_document.uri)
    if file is None:
        return None
    offset = file.text.offset(params.position)
    around = [one for one in _SESSION.shown(file) if one.start <= offset <= one.end]
    if not around:
        return None
    innermost = max(around)
    return types.Hover(
        contents=_as_text(innermost.details),
        range=file.text.range_between(innermost.start, innermost.end),
    )


def _as_text(text: str) -> types.MarkupContent:
    """In Markdown it is a block of code, with a fence that nothing in the text can close."""
    documents = _SERVER.client_capabilities.text_document
    hover = documents.hover if documents else None
    if hover is None or types.MarkupKind.Markdown not in (hover.content_format or ()):
        return types.MarkupContent(kind=types.MarkupKind.PlainText, value=text)
    fence = "`" + max(["``", *re.findall("`+", text)], key=len)
    return types.MarkupContent(
        kind=types.MarkupKind.Markdown, value=f"{fence}text\n{text}\n{fence}"
    )


@_SERVER.feature(
    types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=['"', "'", "."])
)
def _completions(params: types.CompletionParams) -> list[types.CompletionItem]:
    spec = _SESSION.spec_at(params.text_document.uri)
    if spec is None:
        return []
    text = spec.file.text
    names = spec.names(with_cursor(text, text.offset(params.position)))
    return complete(text, names) if names else []


@_SERVER.feature(types.TEXT_DOCUMENT_DEFINITION)
def _definition(params: types.DefinitionParams) -> types.Location | None:
    spec = _SESSION.spec_at(params.text_document.uri)
    if spec is None:
        return None
    names = spec.names(spec.file.text.content)
    if names is None:
        return None
    target = names.definition(spec.file.text.offset(params.position))
    if target is None:
        return None
    place = _SESSION.files.text(target.path).range_between(*target.item.name_span)
    return types.Location(uri=_SESSION.files.uri(target.path), range=place)
