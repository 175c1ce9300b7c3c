"""`hotloop lsp`. It needs only pygls and websockets, so an editor's machine can skip the rest."""

import argparse
import asyncio
import os
import sys
import threading
from contextlib import suppress

from pygls.io_ import StdoutWriter, run_async
from pygls.lsp.server import LanguageServer

from hotloop import AsyncClient
from hotloop.connection import DEFAULT_URL, LSP_AGENT
from playground.api.lsp.server import language_server
from playground.errors import SetupError

READ_BYTES = 1 << 20


class LspClient(AsyncClient):
    _user_agent = LSP_AGENT


def lsp(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="hotloop lsp",
        description="Serve completions to an editor, as a language server.",
        epilog="A key is read from $HOTLOOP_API_KEY.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--url", help=f"the playground's address (default: $HOTLOOP_URL, else {DEFAULT_URL})"
    )
    parser.add_argument("--stdio", action="store_true", help=argparse.SUPPRESS)  # editors add it
    try:
        client = LspClient(parser.parse_args(words).url)
    except ValueError as error:
        raise SetupError(str(error)) from error
    _serve_stdio(language_server(client))
    return 0


def _serve_stdio(server: LanguageServer) -> None:
    """Serves until the editor says `exit`, or goes away.

    pygls's own way passes between threads three times for each message, and a key makes two.
    """
    server.protocol.set_writer(StdoutWriter(sys.stdout.buffer))
    with suppress(BrokenPipeError):
        asyncio.run(_handle_messages(server))


async def _handle_messages(server: LanguageServer) -> None:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()

    def read() -> None:
        with suppress(RuntimeError):  # the loop has closed
            with suppress(OSError):
                while data := os.read(sys.stdin.fileno(), READ_BYTES):
                    loop.call_soon_threadsafe(reader.feed_data, data)
            loop.call_soon_threadsafe(reader.feed_eof)

    threading.Thread(target=read, daemon=True).start()
    with suppress(asyncio.IncompleteReadError):
        await run_async(
            threading.Event(), reader, server.protocol, error_handler=server.report_server_error
        )
