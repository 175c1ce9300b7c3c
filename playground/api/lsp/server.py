"""The language server's features: inline completions, and ordinary ones for other editors."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from urllib.parse import unquote, urlparse

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from hotloop import AsyncClient, AsyncStream, Done, HotloopError, __version__
from playground import limits
from playground.api.lsp.documents import Document, Documents, offset_of, width
from playground.api.lsp.privacy import private_reason

ACCEPT = "hotloop.accept"
WORD = re.compile(r"\w*")
TRIGGERS = [".", "(", "[", ",", "=", " "]


@dataclass(frozen=True)
class Suggestion:
    number: int
    text: str


class Suggester:
    """Asks for one suggestion at a time, and reports which suggestions were accepted."""

    def __init__(
        self, client: AsyncClient, warn: Callable[[str], None], log: Callable[[str], None]
    ) -> None:
        self._client = client
        self._warn = warn
        self._log = log
        self._warned_of = ""
        self._latest: AsyncStream | None = None
        self._offered: dict[int, AsyncStream] = {}  # by number, oldest first
        self._count = 0
        self._undecided: AsyncStream | None = None

    async def suggest(
        self, prefix: str, suffix: str, path: str, context: dict[str, str]
    ) -> Suggestion | None:
        """Returns a suggestion, or None. A newer call cancels it, as not every editor does."""
        if self._latest:
            self._latest.cancel()
        # The cut moves in steps, so that typing keeps the model's cache.
        excess = max(len(prefix) - limits.LSP_SIDE_CHARACTERS, 0)
        prefix = prefix[excess + -excess % (limits.LSP_SIDE_CHARACTERS // 2) :]
        stream = self._latest = self._client.complete(
            prefix, suffix[: limits.LSP_SIDE_CHARACTERS], path=path, context=context
        )
        try:
            text = await stream.text()
        except HotloopError as error:
            if error.code != self._warned_of:  # once, and not at every key
                self._warned_of = error.code
                self._warn(str(error))
            return None
        finally:
            if is_latest := self._latest is stream:
                self._latest = None
        self._warned_of = ""
        if isinstance(done := await stream.wait(), Done) and done.notice:
            self._log(f"{path}: {done.notice}")
        return self._offer(stream, text) if is_latest and text.strip() else None

    def accept(self, number: int) -> None:
        if stream := self._offered.pop(number, None):
            stream.feedback(accepted=True)
            if stream is self._undecided:
                self._undecided = None

    async def close(self) -> None:
        await self._client.close()

    def _offer(self, stream: AsyncStream, text: str) -> Suggestion:
        """Numbers a suggestion, and reports the last as declined: editors report only accepts."""
        if self._undecided:
            self._undecided.feedback(accepted=False)
        self._undecided = stream
        self._count += 1
        self._offered[self._count] = stream
        self._offered.pop(self._count - limits.LSP_SUGGESTIONS, None)
        return Suggestion(self._count, text)


class Features:
    def __init__(self, server: LanguageServer, documents: Documents, client: AsyncClient) -> None:
        self._server = server
        self._documents = documents
        self._suggester = Suggester(client, self._warn, self._log)
        self._logged_private: set[str] = set()  # URIs
        self._shows_inline = False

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
        """Returns a menu item. It starts with the current word, by which editors filter menus."""
        uri, cursor = params.text_document.uri, params.position
        prefix, suffix = self._split(uri, cursor)
        if self._shows_inline or not (suggestion := await self._suggest(uri, prefix, suffix)):
            return types.CompletionList(is_incomplete=not self._shows_inline, items=[])
        line = prefix[max(prefix.rfind("\n"), prefix.rfind("\r")) + 1 :]
        word = WORD.findall(line[::-1])[0][::-1]
        start = types.Position(
            cursor.line, width(line.removesuffix(word), self._documents.encoding)
        )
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

    def _split(self, uri: str, position: types.Position) -> tuple[str, str]:
        text = document.text if (document := self._documents.get(uri)) else ""
        offset = offset_of(text, position, self._documents.encoding)
        return text[:offset], text[offset:]

    async def _suggest(self, uri: str, prefix: str, suffix: str) -> Suggestion | None:
        if not (document := self._documents.get(uri)) or self._text_to_send(document) is None:
            return None
        others = (
            (self._name(other), text[: limits.LSP_OTHER_CHARACTERS])
            for other in self._documents.others(document)
            if (text := self._text_to_send(other)) is not None
        )
        context = dict(reversed(list(islice(others, limits.LSP_OTHER_FILES))))
        before, after = self._documents.around(document)
        return await self._suggester.suggest(
            before + prefix, suffix + after, self._name(document), context
        )

    def _text_to_send(self, document: Document) -> str | None:
        """Returns the text of the document's whole file, or None if that must not be sent."""
        before, after = self._documents.around(document)
        text, path = before + document.text + after, _path_of(document.file_uri)
        if document.language == "dotenv":  # whatever its name
            reason: str | None = "it may hold secrets"
        elif not (reason := private_reason(path, text, self._root_of(path))):
            return text
        if document.file_uri not in self._logged_private:
            self._logged_private.add(document.file_uri)
            self._log(f"{self._name(document)} is never sent, because {reason}.")
        return None

    def _root_of(self, path: Path) -> Path | None:
        workspace = self._server.workspace
        uris = [workspace.root_uri, *(folder.uri for folder in workspace.folders.values())]
        return next(filter(path.is_relative_to, map(_path_of, filter(None, uris))), None)

    def _name(self, document: Document) -> str:
        root = self._root_of(path := _path_of(document.file_uri))
        return (path.relative_to(root) if root else path).as_posix() + document.suffix

    def _warn(self, message: str) -> None:
        shown = types.ShowMessageParams(types.MessageType.Warning, f"Hotloop: {message}")
        self._server.window_show_message(shown)

    def _log(self, message: str) -> None:
        self._server.window_log_message(types.LogMessageParams(types.MessageType.Info, message))


def language_server(client: AsyncClient) -> LanguageServer:
    notebooks = types.NotebookDocumentSyncOptions([types.NotebookDocumentFilterWithNotebook("*")])
    server = LanguageServer("hotloop", __version__, types.TextDocumentSyncKind.Full, notebooks)
    # pygls complains of each change to a cell, which it can't apply to its own, unused copy.
    logging.getLogger("pygls.workspace.text_document").disabled = True
    documents = Documents(server)
    for method, update in (
        (types.TEXT_DOCUMENT_DID_OPEN, Documents.open),
        (types.TEXT_DOCUMENT_DID_CHANGE, Documents.change),
        (types.TEXT_DOCUMENT_DID_CLOSE, Documents.close),
        (types.NOTEBOOK_DOCUMENT_DID_OPEN, Documents.open_notebook),
        (types.NOTEBOOK_DOCUMENT_DID_CHANGE, Documents.change_notebook),
        (types.NOTEBOOK_DOCUMENT_DID_CLOSE, Documents.close_notebook),
    ):
        server.feature(method)(partial(update, documents))  # pygls can't take a method
    features = Features(server, documents, client)
    for method, handler, options in (
        (types.TEXT_DOCUMENT_INLINE_COMPLETION, Features.inline, types.InlineCompletionOptions()),
        (types.TEXT_DOCUMENT_COMPLETION, Features.ordinary, types.CompletionOptions(TRIGGERS)),
        (types.SHUTDOWN, Features.shut_down, None),
    ):
        server.feature(method, options)(partial(handler, features))

    @server.command(ACCEPT)
    def accept(number: int) -> None:
        features.accept(number)

    return server


def _path_of(uri: str) -> Path:
    """Returns a URI's path in any scheme: an editor's view of an old version names a file too."""
    return Path(to_fs_path(uri) or unquote(urlparse(uri).path))


def _on_accept(suggestion: Suggestion) -> types.Command:
    return types.Command(title="Accept", command=ACCEPT, arguments=[suggestion.number])
