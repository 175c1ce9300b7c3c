"""`hotloop lsp`. It needs only pygls and websockets, so an editor's machine can skip the rest."""

import argparse

from hotloop import AsyncClient
from hotloop.connection import DEFAULT_URL, LSP_AGENT
from playground.api.lsp.server import serve
from playground.errors import SetupError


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
    serve(client)
    return 0
