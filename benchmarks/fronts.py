"""What each front adds to the wait for a first token. It exits with 1 if one misses the target.

    python -m benchmarks fronts

The peer is the inference client, on the same Redis, with the same request. All take turns in a
shuffled order. A front that answers in one piece is compared with the peer's whole reply.
"""

import argparse
import asyncio
import json
import random
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from inference.client import AsyncClient
from inference.events import Delta, Done
from inference.request import Chat, Completion, Message, Request
from playground.data_folder import DataFolder
from tests.playground.api.ways import objects_of, posting, said, text_in
from tests.playground.stack import HOTLOOP, MODEL, hotloop, running_stack

TARGET_MS = 5
WARM_UP_ROUNDS = 3
PREFIX = "".join(f"def scale_{n}(values):\n    return sum(values) * {n}\n\n\n" for n in range(60))
PREFIX += "def total(values):\n    return sum("
SUFFIX = ")\n"
QUESTION = "What is the capital of France?"
CHAT_OPTIONS = {"max_tokens": 1, "temperature": 0}


def timed(pieces):
    """Returns the milliseconds to a lazy generator's first text, and to its end."""
    began, first = time.perf_counter(), None
    for text in pieces:
        if text and first is None:
            first = time.perf_counter() - began
    return first * 1000, (time.perf_counter() - began) * 1000


async def ask_directly(client, prompt, **options):
    began, first = time.perf_counter(), None
    async for event in client.stream(Request(uuid.uuid4().hex, "local", prompt, 0, **options)):
        now = (time.perf_counter() - began) * 1000
        if isinstance(event, Delta) and event.text and first is None:
            first = now
        elif isinstance(event, Done):
            whole = now
    return first, whole


def over_the_socket(client, frame):
    client.send(frame, id=1)
    while (reply := client.next(1))["type"] not in ("done", "error"):
        yield reply.get("text")


def over_http(stack, path, body, headers=None):
    """Yields a reply's text, on a new connection each time, as curl and so llama.vim do."""
    with posting(stack, path, body, headers) as connection:
        yield from map(text_in, objects_of(connection.getresponse()))


class LanguageServer:
    """A minimal client of `hotloop lsp`, so that its own time is not counted as the server's."""

    def __init__(self, process):
        self._process = process
        self._ask("initialize", capabilities={}, rootUri="file:///")
        file = {"uri": "file:///a.py", "languageId": "python", "version": 0, "text": ""}
        self._send("textDocument/didOpen", {"textDocument": file})

    def complete(self):
        file = {"uri": "file:///a.py"}
        change = {
            "textDocument": file | {"version": 1},
            "contentChanges": [{"text": PREFIX + SUFFIX}],
        }
        self._send("textDocument/didChange", change)
        cursor = {"line": PREFIX.count("\n"), "character": len(PREFIX.rpartition("\n")[2])}
        where = {"textDocument": file, "position": cursor, "context": {"triggerKind": 2}}
        yield self._ask("textDocument/inlineCompletion", **where)["items"][0]["insertText"]

    def _send(self, method, params, **more):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode()
        self._process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self._process.stdin.flush()

    def _ask(self, method, **params):
        self._send(method, params, id=uuid.uuid4().hex)
        length, *_ = iter(self._process.stdout.readline, b"\r\n")
        return json.loads(self._process.stdout.read(int(length.split()[1])))["result"]


def fronts(stack, running):
    """Returns by name each front's peer, whether it streams, and a function that asks once."""
    socket = running.enter_context(stack.client())
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    lsp = running.enter_context(subprocess.Popen([*HOTLOOP, "lsp", "--url", stack.url], **pipes))
    key = hotloop("key", "create", "benchmark", "--data-dir", stack.data).stdout.strip()
    complete = {"type": "complete", "prefix": PREFIX, "suffix": SUFFIX}
    text = partial(
        over_http, stack, "/v1/completions", {"prompt": PREFIX, "suffix": SUFFIX, "stream": True}
    )
    chat = {"messages": said(QUESTION), "stream": True, **CHAT_OPTIONS}
    infill = {"input_prefix": PREFIX, "input_suffix": SUFFIX}
    return {
        "/ws/v1/": ("completion", True, partial(over_the_socket, socket, complete)),
        "/v1/completions": ("completion", True, text),
        "/v1/completions, with a key": (
            "completion",
            True,
            partial(text, {"Authorization": f"Bearer {key}"}),
        ),
        "/v1/chat/completions": (
            "chat",
            True,
            partial(over_http, stack, "/v1/chat/completions", chat),
        ),
        "/infill": ("completion", False, partial(over_http, stack, "/infill", infill)),
        "hotloop lsp": ("completion", False, LanguageServer(lsp).complete),
    }


def measure(stack, rounds):
    with ExitStack() as running:
        loop = running.enter_context(asyncio.Runner())
        client = AsyncClient(DataFolder(stack.data).redis_url)
        running.callback(lambda: loop.run(client.aclose()))
        ways = fronts(stack, running)
        asks = {name: lambda ask=ask: timed(ask()) for name, (_, _, ask) in ways.items()}
        asks["completion"] = lambda: loop.run(ask_directly(client, Completion(PREFIX, SUFFIX)))
        chat = Chat((Message("user", QUESTION),))
        asks["chat"] = lambda: loop.run(ask_directly(client, chat, **CHAT_OPTIONS))
        times, shuffled = {name: [] for name in asks}, random.Random(0)
        for _ in range(WARM_UP_ROUNDS + rounds):
            for name in shuffled.sample(sorted(asks), len(asks)):
                times[name].append(asks[name]())
                time.sleep(0.005)  # what follows a reply is not the next one's cost

    def middle(name, streams):
        return median(pair[0 if streams else 1] for pair in times[name][WARM_UP_ROUNDS:])

    return {name: (middle(name, s), middle(peer, s)) for name, (peer, s, _) in ways.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=200)
    options = parser.parse_args()
    flags = (f"--model={options.model}", f"--device={options.device}")
    with tempfile.TemporaryDirectory() as folder, running_stack(Path(folder), *flags) as stack:
        medians = measure(stack, options.rounds)
    print(f"{'Medians, in ms':<30}{'front':>8}{'peer':>8}{'added':>8}")
    for name, (front, peer) in medians.items():
        print(f"{name:<30}{front:>8.1f}{peer:>8.1f}{front - peer:>8.1f}")
    return int(any(front - peer > TARGET_MS for front, peer in medians.values()))


if __name__ == "__main__":
    sys.exit(main())
