"""Runs a language server on standard input and output.

pygls's own way passes between threads three times for each message, and a key makes two messages.
"""

import asyncio
import os
import sys
import threading
from contextlib import suppress

from pygls.io_ import StdoutWriter, run_async
from pygls.lsp.server import LanguageServer

READ_BYTES = 1 << 20


def serve_stdio(server: LanguageServer) -> None:
    """Serves until the editor says `exit`, or goes away."""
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
