"""Holds many sockets on one web process, and checks that nothing is lost and nothing grows.

    python -m benchmarks load --sockets 500 --minutes 10 --workers 4

Each socket is a guest who completes, chats, cancels, leaves in mid-reply, or stops reading. The
model is a tiny seeded one on the CPU, so that the load is on the web side. Every reply is compared
with the same request's reply on a quiet server.
"""

import argparse
import asyncio
import json
import os
import random
import resource
import socket
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import redis
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from playground.data_folder import DataFolder
from tests.inference import seeded
from tests.playground.browsing import Guest
from tests.playground.stack import HOTLOOP, PATIENCE, running_stack, text_of, wait_for

SOURCE = seeded.source_code()
SIZES = {"vocab_size": seeded.QWEN_VOCAB, "hidden_size": 128, "intermediate_size": 128}
HABITS = {"completes": 60, "chats": 15, "cancels": 15, "leaves": 5, "stalls": 5}  # their shares
THINKING = (1, 15)  # seconds between a socket's requests
STALL = (5, 20)  # a socket that leaves a ping unanswered for 30 s is dropped
STALLED_REQUESTS = 4
SMALL_BUFFER = 2048  # bytes, so that a stalled reader's replies back up into the server
SAMPLE_SECONDS = 5
FORWARDED = {"Via": "1.1 benchmark"}  # so that the limits for each user apply


@contextmanager
def tiny_stack(workers=1):
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), Path(name, "model")
        seeded.write_model(model, **SIZES, max_position_embeddings=4096)
        seeded.write_tokenizer(model)
        seeded.write_qwen_tokenizer(model)
        with running_stack(
            folder, f"--model={model}", OMP_NUM_THREADS="1", HOTLOOP_GUESTS="1"
        ) as stack:
            command = [*HOTLOOP, "worker", f"--model={model}", "--device=cpu"]
            quiet = {"stdout": subprocess.DEVNULL, "env": os.environ | {"OMP_NUM_THREADS": "1"}}
            command.append(f"--data-dir={stack.data}")
            more = [subprocess.Popen(command, **quiet) for _ in range(workers - 1)]
            try:
                wait_for(lambda: ready_workers(stack) == workers, "the workers")
                yield stack
            finally:
                for worker in more:
                    worker.terminate()
                    worker.wait()


def ready_workers(stack):
    return sum(worker["state"] == "ready" for worker in stack.get("/health").json()["workers"])


def known_replies(stack):
    """Returns pairs of a frame and its reply's text, for completions and for chats."""
    known = {"complete": [], "chat": []}
    with stack.client() as client:
        for seed in range(20):
            code = SOURCE[seed * 5000 :][:600]
            frames = (
                {"type": "complete", "prefix": code, "max_tokens": 16},
                {"type": "chat", "messages": [{"role": "user", "content": code[:300]}]},
            )
            for frame in ({"max_tokens": 100, "seed": seed, "temperature": 1} | f for f in frames):
                known[frame["type"]].append((frame, text_of(client.ask(frame))))
    return known


class Crowd:
    def __init__(self, stack, seconds):
        self.stack, self.known = stack, known_replies(stack)
        self.end = time.monotonic() + seconds
        self.counts, self.faults, self.waits = Counter(), Counter(), []

    async def visitor(self, number):
        chance, headers = random.Random(number), Guest().headers | FORWARDED
        host, port = self.stack.address.split(":")
        while time.monotonic() < self.end:
            raw = socket.socket()
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SMALL_BUFFER)
            raw.connect((host, int(port)))
            options = {"ping_interval": None, "max_queue": 1, "open_timeout": PATIENCE}
            url = f"ws://{self.stack.address}/ws/v1/"
            async with connect(url, sock=raw, additional_headers=headers, **options) as ws:
                habit = None
                while habit != "leaves" and time.monotonic() < self.end:
                    await asyncio.sleep(chance.uniform(*THINKING))
                    [habit] = chance.choices(list(HABITS), HABITS.values())
                    self.counts[habit] += 1
                    try:
                        await self.act(ws, habit, chance)
                    except ConnectionClosed:
                        self.faults[f"a socket that {habit} was dropped"] += 1
                        break

    async def act(self, ws, habit, chance):
        pool = self.known["complete" if habit == "completes" else "chat"]
        asked = chance.sample(pool, STALLED_REQUESTS if habit == "stalls" else 1)
        sent = time.perf_counter()
        for number, (frame, _) in enumerate(asked):
            await ws.send(json.dumps(frame | {"id": number}))
        if habit != "completes":
            await asyncio.sleep(chance.uniform(*STALL if habit == "stalls" else (0, 0.1)))
        if habit == "leaves":
            ws.transport.abort()
            return
        if habit == "cancels":
            await ws.send(json.dumps({"type": "cancel", "id": 0}))
        replies, endings = [[] for _ in asked], 0
        while endings < len(asked):
            reply = json.loads(await asyncio.wait_for(ws.recv(), PATIENCE))
            replies[reply["id"]].append(reply)
            endings += reply["type"] in ("done", "error")
            if habit == "completes" and reply["seq"] == 1:
                self.waits.append(time.perf_counter() - sent)
        for own, (_, expected) in zip(replies, asked, strict=True):
            self.check(own, expected)

    def check(self, replies, expected):
        """Counts a request's faults. A second ending shows as a wrong seq in the next request."""
        last, text = replies[-1], text_of(replies)
        cancelled = last.get("finish_reason") == "cancelled"
        if last["type"] == "error":
            self.faults[last["code"]] += 1
        elif [reply["seq"] for reply in replies] != list(range(len(replies))):
            self.faults["a gap in seq"] += 1
        elif not (expected.startswith(text.rstrip("\ufffd")) if cancelled else text == expected):
            self.faults["another text"] += 1
        self.counts["replies checked"] += 1
        self.counts["tokens"] += sum(reply.get("tokens", 0) for reply in replies)

    async def watch_memory(self):
        web, samples = self.stack.child("playground.commands.web"), []
        with redis.Redis.from_url(DataFolder(self.stack.data).redis_url) as server:
            while time.monotonic() < self.end:
                await asyncio.sleep(SAMPLE_SECONDS)
                used = web.memory_info().rss, server.info("memory")["used_memory"]
                samples.append((*(size / 1e6 for size in used), web.cpu_percent()))
        return np.array(samples)

    async def run(self, sockets):
        samples, *_ = await asyncio.gather(self.watch_memory(), *map(self.visitor, range(sockets)))
        print(*(f"{name} {count:,}" for name, count in self.counts.items()), sep=", ")
        print("Faults:", dict(self.faults) or "none")
        middle, tail = np.percentile(self.waits, [50, 99]) * 1e3
        print(f"A completion's first token: {middle:.0f} ms at the median, {tail:.0f} ms at 99%")
        for name, column in zip(("Web MB", "Redis MB", "Web CPU %"), samples.T, strict=True):
            tenths = (f"{part.mean():6.1f}" for part in np.array_split(column, 10) if len(part))
            print(f"{name:10} by tenths of the time:", *tenths, f" most {column.max():.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sockets", type=int, default=500)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--workers", type=int, default=4)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, 2 * resource.getrlimit(resource.RLIMIT_NOFILE)[1:])
    with tiny_stack(options.workers) as stack:
        crowd = Crowd(stack, options.minutes * 60)
        asyncio.run(crowd.run(options.sockets))
        if crowd.faults:
            print(*(line for line in stack.output.splitlines() if "Request" not in line), sep="\n")
    raise SystemExit(bool(crowd.faults))


if __name__ == "__main__":
    main()
