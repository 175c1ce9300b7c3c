"""What the worker's host code and Redis add to the first token of one more key.

    python -m tests.benchmarks.keystroke

It types into real code, with real tokenizers and a real Redis. The engine runs a tiny seeded model,
and its time is left out.
"""

import shutil
import statistics
import tempfile
import time
import uuid
from dataclasses import replace
from pathlib import Path

from inference.checkpoint.hub import locate
from inference.client import Client
from inference.request import Completion, Request
from inference.text.tokenizer import Tokenizer
from inference.worker.link import Link
from inference.worker.options import Options
from inference.worker.serve import serve
from inference.worker.startup import start
from playground.launcher.redis_server import private_redis
from tests.inference import seeded

KEYS = 300
CONTEXT = 16384
SOURCE = seeded.source_code()


class TimedEngine:
    """The real engine, which notes how long each pass kept its caller waiting."""

    def __init__(self, engine):
        self._engine, self.name, self.dtype = engine, engine.name, engine.dtype
        self.seconds = []

    def generate(self, job, cache):
        began = time.perf_counter()
        for step in self._engine.generate(job, cache):
            self.seconds.append(time.perf_counter() - began)
            yield step
            began = time.perf_counter()


def timed(function, seconds):
    def call(*arguments):
        began = time.perf_counter()
        result = function(*arguments)
        seconds.append(time.perf_counter() - began)
        return result

    return call


def one_key(runtime, client, link, completion):
    """Milliseconds to take the request, of host work, and to send the first delta."""
    stream = client.stream(Request(uuid.uuid4().hex, "typist", completion, 0, max_tokens=1))
    next(stream)
    engine, reports = TimedEngine(runtime.engine), []
    link.report = timed(lambda *arguments: Link.report(link, *arguments), reports)
    began = time.perf_counter()
    with link.next_request() as claim:
        claimed = time.perf_counter() - began
        serve(replace(runtime, engine=engine), claim)
    *_, done = stream
    host = done.stats.first_token_ms - sum(engine.seconds) * 1e3
    prefilled = done.stats.prompt_tokens - done.stats.cached_tokens
    return claimed * 1e3, host, reports[0] * 1e3, prefilled


def report(name, folder, url):
    runtime = start(Options("", str(folder), "cpu", "float32", CONTEXT), "worker", lambda _: None)
    tokenizer, link = Tokenizer(folder), Link(url)
    for size in (1000, 8000):
        tokens = tokenizer.encode(SOURCE)[:size]
        text = b"".join(map(tokenizer.token_bytes, tokens)).decode()
        cursor = len(text) * 3 // 4 if runtime.info.fill_in_middle else len(text)
        suffix = text[cursor:][text[cursor:].find("\n") :]
        with Client(url) as client:
            runs = [
                one_key(runtime, client, link, Completion(SOURCE[:end], suffix, "a.py"))
                for end in range(cursor, cursor + KEYS + 1)
            ]
        claim, host, send, prefilled = zip(*runs[1:], strict=True)
        print(
            f"{name}, {size:,} tokens: {statistics.median(host):.2f} ms of host work, "
            f"{statistics.median(claim):.2f} ms to take the request from Redis and "
            f"{statistics.median(send):.2f} ms to send the first delta, at the median. "
            f"At most {max(prefilled)} tokens were prefilled."
        )


def main():
    with tempfile.TemporaryDirectory() as name, private_redis(Path(name)) as url:
        folder = Path(name) / "model"
        seeded.write_model(folder, vocab_size=49152, max_position_embeddings=CONTEXT)
        shutil.copy(locate(seeded.SMOLLM) / "tokenizer.json", folder)
        report("Prefix only", folder, url)
        seeded.write_qwen_tokenizer(folder)
        report("Fill-in-the-middle", folder, url)


if __name__ == "__main__":
    main()
