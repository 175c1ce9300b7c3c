"""The language server's features: inline completions, and ordinary ones for other editors."""

import re
from functools import partial
from pathlib import PurePath
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from hotloop import AsyncClient, __version__
from playground import limits
from playground.api.lsp.positions import offset_of, width
from playground.api.lsp.stdio import serve_stdio
from playground.api.lsp.suggester import Suggester, Suggestion

ACCEPT = "hotloop.accept"
WORD = re.compile(r"\w*")
TRIGGERS = [".", "(", "[", ",", "=", " "]


class Features:
    def __init__(self, server: LanguageServer, client: AsyncClient) -> None:
        self._server = server
        self._suggester = Suggester(client, self._warn, self._log)
        self._touched: dict[str, None] = {}  # the open files' URIs, the last to be edited last
        self._shows_inline = False

    def touch(self, params: Any) -> None:
        self.forget(params)
        self._touched[params.text_document.uri] = None

    def forget(self, params: Any) -> None:
        self._touched.pop(params.text_document.uri, None)

    async def inline(self, params: types.InlineCompletionParams) -> types.InlineCompletionList:
        asks = self._server.client_capabilities.text_document
        self._shows_inline = bool(asks and asks.inline_completion)
        prefix, suffix = self._split(params.text_document.uri, params.position)
        replaced, typed = types.Range(params.position, params.position), ""
        if selected := params.context.selected_completion_info:  # ours must extend the menu's
            replaced, typed = selected.range, selected.text
            prefix = self._split(params.text_document.uri, replaced.start)[0] + typed
            suffix = self._split(params.text_document.uri, replaced.end)[1]
        if not (suggestion := await self._suggest(params.text_document.uri, prefix, suffix)):
            return types.InlineCompletionList([])
        item = types.InlineCompletionItem(
            typed + suggestion.text, range=replaced, command=_on_accept(suggestion)
        )
        return types.InlineCompletionList([item])

    async def ordinary(self, params: types.CompletionParams) -> types.CompletionList:
        """Editors filter a menu by the word before the cursor, so the item starts with that."""
        uri, cursor = params.text_document.uri, params.position
        prefix, suffix = self._split(uri, cursor)
        if self._shows_inline or not (suggestion := await self._suggest(uri, prefix, suffix)):
            return types.CompletionList(is_incomplete=not self._shows_inline, items=[])
        line = prefix[max(prefix.rfind("\n"), prefix.rfind("\r")) + 1 :]
        word = WORD.findall(line[::-1])[0][::-1]
        start = types.Position(cursor.line, width(line.removesuffix(word), self._encoding))
        text = word + suggestion.text
        item = types.CompletionItem(
            label=text.strip().splitlines()[0],
            kind=types.CompletionItemKind.Text,
            detail="Hotloop",
            documentation=text,
            filter_text=text,
            insert_text_mode=types.InsertTextMode.AsIs,
            text_edit=types.TextEdit(types.Range(start, cursor), text),
            command=_on_accept(suggestion),
        )
        return types.CompletionList(is_incomplete=True, items=[item])

    def accept(self, number: int) -> None:
        self._suggester.accept(number)

    async def shut_down(self, params: None) -> None:
        await self._suggester.close()

    @property
    def _encoding(self) -> str:
        return self._server.workspace.position_encoding or "utf-16"

    def _text(self, uri: str) -> str:
        """Only of an open file: pygls would read any other from the disk."""
        return self._server.workspace.get_text_document(uri).source if uri in self._touched else ""

    def _split(self, uri: str, position: types.Position) -> tuple[str, str]:
        text = self._text(uri)
        offset = offset_of(text, position, self._encoding)
        return text[:offset], text[offset:]

    async def _suggest(self, uri: str, prefix: str, suffix: str) -> Suggestion | None:
        if uri not in self._touched:
            return None
        others = [other for other in self._touched if other != uri][-limits.LSP_OTHER_FILES :]
        context = {self._path(o): self._text(o)[: limits.LSP_OTHER_CHARACTERS] for o in others}
        return await self._suggester.suggest(prefix, suffix, self._path(uri), context)

    def _path(self, uri: str) -> str:
        workspace = self._server.workspace
        path, root = PurePath(workspace.get_text_document(uri).path), workspace.root_path
        inside = root and path.is_relative_to(root)
        return (path.relative_to(root) if inside else path).as_posix()

    def _warn(self, message: str) -> None:
        shown = types.ShowMessageParams(types.MessageType.Warning, f"Hotloop: {message}")
        self._server.window_show_message(shown)

    def _log(self, message: str) -> None:
        self._server.window_log_message(types.LogMessageParams(types.MessageType.Info, message))


def serve(client: AsyncClient) -> None:
    """Serves one editor, on standard input and output."""
    # Whole texts, so that nothing depends on how pygls counts lines.
    server = LanguageServer("hotloop", __version__, types.TextDocumentSyncKind.Full)
    features = Features(server, client)
    for method, handler, options in (
        (types.TEXT_DOCUMENT_DID_OPEN, Features.touch, None),
        (types.TEXT_DOCUMENT_DID_CHANGE, Features.touch, None),
        (types.TEXT_DOCUMENT_DID_CLOSE, Features.forget, None),
        (types.TEXT_DOCUMENT_INLINE_COMPLETION, Features.inline, types.InlineCompletionOptions()),
        (types.TEXT_DOCUMENT_COMPLETION, Features.ordinary, types.CompletionOptions(TRIGGERS)),
        (types.SHUTDOWN, Features.shut_down, None),
    ):
        server.feature(method, options)(partial(handler, features))  # pygls can't take a method

    @server.command(ACCEPT)
    def accept(number: int) -> None:
        features.accept(number)

    serve_stdio(server)


def _on_accept(suggestion: Suggestion) -> types.Command:
    return types.Command(title="Accept", command=ACCEPT, arguments=[suggestion.number])
