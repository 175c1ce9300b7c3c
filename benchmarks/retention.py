"""Counts what the web process keeps for each request, by the line of code that allocated it.

    python -m benchmarks retention --rounds 4 --sockets 100

The process runs under tracemalloc. In each round, guests open sockets one after another, and on
each they complete, chat, cancel, and leave in mid-reply. The first round only fills the caches.
A leak shows as the same gain in every round. SQLite's own memory, which tracemalloc can't see, is
printed beside it: its caches of pages and of compiled statements fill slowly, and are bounded.
"""

import _sqlite3
import argparse
import ctypes
import gc
import os
import signal
import socket
import sys
import tempfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

COMPLETE = {"type": "complete", "prefix": "x =", "max_tokens": 4}
CHAT = {"type": "chat", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4}
REQUESTS = 8  # on each socket
LINES = 10


def serve(listener, folder):
    """Runs the web process, which writes a snapshot on SIGUSR1."""
    from playground.commands.web.__main__ import serve

    sqlite_bytes = ctypes.CDLL(getattr(_sqlite3, "__file__", None)).sqlite3_memory_used
    sqlite_bytes.restype = ctypes.c_int64

    def write(*_):
        gc.collect()
        Path(folder, "sqlite").write_text(f"{sqlite_bytes():,}")
        tracemalloc.take_snapshot().dump(f"{folder}/writing")
        Path(folder, "writing").rename(Path(folder, "snapshot"))

    signal.signal(signal.SIGUSR1, write)
    tracemalloc.start()
    serve(socket.socket(fileno=listener))


def visit(stack, headers):
    with stack.client(additional_headers=headers) as client:
        for frame in [COMPLETE] * (REQUESTS - 3) + [CHAT]:
            assert client.ask(frame)[-1]["type"] == "done"
        client.send(CHAT, id=1)
        client.send({"type": "cancel", "id": 1})
        client.finish(1)
        client.send(CHAT, id=2)
        client.next(2)
        client.socket.close_socket()


def measure(stack, folder, rounds, sockets):
    from playground import limits
    from tests.playground.browsing import Guest
    from tests.playground.stack import wait_for

    stack.model.says("1\n")
    last = None
    for number in range(rounds + 1):
        for _ in range(sockets):
            visit(stack, Guest().headers | {"Via": "1.1 benchmark"})
        time.sleep(3 + limits.RECORD_INTERVAL)  # Daphne lets go of closed sockets once a second
        stack.web.send_signal(signal.SIGUSR1)
        wait_for((folder / "snapshot").exists, "the snapshot")
        own = tracemalloc.Filter(inclusive=False, filename_pattern=tracemalloc.__file__)
        snapshot = tracemalloc.Snapshot.load(folder / "snapshot").filter_traces([own])
        (folder / "snapshot").unlink()
        if last:
            changes = snapshot.compare_to(last, "lineno")
            gain, count = sum(change.size_diff for change in changes), sockets * REQUESTS
            print(f"Round {number}: {gain:+,} bytes, or {gain / count:+.1f} for each of {count:,}")
            print(f"  SQLite holds {(folder / 'sqlite').read_text()} bytes")
            for change in changes[:LINES]:
                place = "/".join(str(change.traceback).split("/")[-3:])
                print(f"  {change.size_diff:+9,} bytes {change.count_diff:+6,} blocks  {place}")
        last = snapshot


def main():
    from tests.playground.api import steered

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--sockets", type=int, default=100, help="in each round")
    options = parser.parse_args()
    os.environ["HOTLOOP_GUESTS"] = "1"
    with tempfile.TemporaryDirectory() as name:
        usual = steered._daphne

        def traced(listener):
            call = f"from {__spec__.name} import serve; serve({listener.fileno()}, {name!r})"
            return replace(usual(listener), command=[sys.executable, "-c", call])

        with patch.object(steered, "_daphne", traced), steered.steered_stack(Path(name)) as stack:
            measure(stack, Path(name), options.rounds, options.sockets)


if __name__ == "__main__":
    main()
