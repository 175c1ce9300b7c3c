"""A client on each front, which has asked once and is then left alone."""

import time
from contextlib import contextmanager
from dataclasses import dataclass

import openai

from tests.playground.api.editor import open_editor
from tests.playground.api.ways import Front, said
from tests.playground.stack import Client, text_of


@dataclass(frozen=True)
class Idle:
    since: float
    asks: dict  # by front, a function that completes "x ="
    stranger: Client  # which has sent nothing


@contextmanager
def idle_clients(server):
    sdk = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
    chat = {"model": "", "messages": said("x =")}
    with (
        server.client(ping_interval=None) as socket,
        server.client(origin="https://example.com") as stranger,
        open_editor(server.url) as editor,
        sdk,
    ):
        asks = {
            "socket": lambda: text_of(socket.ask({"type": "complete", "prefix": "x ="})),
            "lsp": lambda: Front("lsp", server, editor).ask("x =").text,
            "openai": lambda: sdk.chat.completions.create(**chat).choices[0].message.content,
        }
        for ask in asks.values():
            ask()
        yield Idle(time.monotonic(), asks, stranger)
