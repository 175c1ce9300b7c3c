"""An editor's side of `hotloop lsp`: pygls's client, with the real command as its child."""

import asyncio
import itertools
import os
import threading
from contextlib import contextmanager

from lsprotocol import types
from pygls.lsp.client import LanguageClient

from tests.playground.stack import HOTLOOP, PATIENCE

ROOT_URI = "file:///project"


class Editor:
    def __init__(self, loop):
        self._loop = loop
        self._ids = itertools.count(1)
        self.warnings, self.log = [], []
        self.client = LanguageClient("tests", "1")

        @self.client.feature(types.WINDOW_SHOW_MESSAGE)
        def show(params):
            self.warnings.append(params.message)

        @self.client.feature(types.WINDOW_LOG_MESSAGE)
        def log(params):
            self.log.append(params.message)

    def soon(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def notify(self, method, params):
        self._loop.call_soon_threadsafe(self.client.protocol.notify, method, params)

    def send(self, method, params):
        """The request's id, and a future of its result."""
        request_id = next(self._ids)

        async def ask():
            return await self.client.protocol.send_request_async(method, params, request_id)

        self.soon(asyncio.sleep(0)).result(PATIENCE)  # so that nothing overtakes what came before
        future = self.soon(ask())
        self.soon(asyncio.sleep(0)).result(PATIENCE)
        return request_id, future

    def ask(self, method, params):
        return self.send(method, params)[1].result(PATIENCE)

    def cancel(self, request_id):
        self.notify(types.CANCEL_REQUEST, types.CancelParams(request_id))

    @contextmanager
    def file(self, text, uri=f"{ROOT_URI}/a.py"):
        item = types.TextDocumentItem(uri, "python", 1, text)
        self.notify(types.TEXT_DOCUMENT_DID_OPEN, types.DidOpenTextDocumentParams(item))
        try:
            yield types.TextDocumentIdentifier(uri)
        finally:
            closed = types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri))
            self.notify(types.TEXT_DOCUMENT_DID_CLOSE, closed)


def inline(file, line, column, selected=None):
    context = types.InlineCompletionContext(types.InlineCompletionTriggerKind.Automatic, selected)
    params = types.InlineCompletionParams(context, file, types.Position(line, column))
    return types.TEXT_DOCUMENT_INLINE_COMPLETION, params


def menu(file, line, column):
    params = types.CompletionParams(file, types.Position(line, column))
    return types.TEXT_DOCUMENT_COMPLETION, params


@contextmanager
def open_editor(url, capabilities=None, **environment):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    editor = Editor(loop)
    client = editor.client
    start = client.start_io(*HOTLOOP, "lsp", "--url", url, env=os.environ | environment)
    editor.soon(start).result(PATIENCE)
    try:
        hello = types.InitializeParams(
            capabilities or types.ClientCapabilities(), root_uri=ROOT_URI
        )
        editor.offers = editor.ask(types.INITIALIZE, hello).capabilities
        editor.notify(types.INITIALIZED, types.InitializedParams())
        yield editor
        editor.ask(types.SHUTDOWN, None)
        editor.notify(types.EXIT, None)
        assert editor.soon(client._server.wait()).result(PATIENCE) == 0
    finally:
        if client._server.returncode is None:
            loop.call_soon_threadsafe(client._server.kill)
        editor.soon(client.stop()).result(PATIENCE)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
