"""The wait for the first token after one more key: in the worker, and at a websocket client.

    python -m benchmarks keystroke --shape qwen2.5-1.5b     # seeded weights, on a GPU
    python -m benchmarks keystroke --model NAME --device cpu

It types real code, a character at a time. First it runs a worker in this process, to tell the
engine's time from the host's. Then it starts `hotloop up`, alone and with other work going on.
"""

import argparse
import gc
import http.client
import json
import multiprocessing
import random
import tempfile
import time
import uuid
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import cycle, islice, takewhile
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import snapshot_download

from benchmarks.whole_stack import PROJECT, TIED, write_checkpoint
from inference.bench.shapes import SHAPES
from inference.client import Client
from inference.flags import DTYPES
from inference.request import Completion, Request
from inference.worker.broker import Broker
from inference.worker.options import Options
from inference.worker.scheduler import serve
from inference.worker.startup import start
from tests.inference.seeded import source_code
from tests.playground.stack import MODEL, running_stack
from tests.redis_server import private_redis

SOURCE = source_code()
CURSOR = SOURCE.index("\n", 4500)
SUFFIX = SOURCE[SOURCE.index("\n", 8000) :][:1000]
REPLY_TOKENS = 8
PAUSE = (0.02, 0.04)  # seconds between a reply and the next key
CLOCK_SLACK = 1e-4  # seconds: the worker starts its clock a little after ours
ESSAY = [{"role": "user", "content": SOURCE[:3000]}]
LONG_PROMPT_TOKENS, OVERSIZED_CHARACTERS = 30_000, 3_990_000


class TimedEngine:
    """The real engine, which notes how long each pass kept its caller waiting."""

    def __init__(self, engine):
        self._engine, self.name = engine, engine.name
        self._waits = []

    def generate(self, job, cache):
        began = time.perf_counter()
        with closing(self._engine.generate(job, cache)) as passes:
            for step in passes:
                self._waits.append((began, time.perf_counter()))
                yield step
                began = time.perf_counter()

    def milliseconds_until(self, moment):
        return sum(end - start for start, end in self._waits if end <= moment) * 1e3


def prefixes(keys):
    """Yields the file's prefix after each key, at a typist's pace. The first fills the cache."""
    pauses = random.Random(0)
    for end in range(CURSOR, CURSOR + keys + 1):
        time.sleep(pauses.uniform(*PAUSE))
        yield SOURCE[:end]


def report(title, rows):
    print(f"{title:<48}{'median':>8}{'99%':>8}{'most':>8}")
    for name in rows[0]:
        figures = np.percentile([row[name] for row in rows[1:]], [50, 99, 100])
        print(f"  {name:<46}{''.join(f'{figure:8.2f}' for figure in figures)}", flush=True)


def in_this_process(runtime, url, keys):
    broker = Broker(url)
    with Client(url) as client:
        for prefix in prefixes(keys):
            prompt = Completion(prefix, SUFFIX, "a.py")
            stream = client.stream(Request(uuid.uuid4().hex, "typist", prompt, 0, REPLY_TOKENS))
            next(stream)
            engine = TimedEngine(runtime.engine)
            with broker.next_request() as claim:
                began = time.perf_counter()
                serve(replace(runtime, engine=engine), claim)
            *_, done = stream
            whole = done.stats.first_token_ms
            in_engine = engine.milliseconds_until(began + whole / 1e3 + CLOCK_SLACK)
            yield {
                "the engine, ms": in_engine,
                "the worker's own code, ms": whole - in_engine,
                "prompt tokens": done.stats.prompt_tokens,
            }


def at_the_websocket(socket, keys):
    for prefix in prefixes(keys):
        frame = {"type": "complete", "id": 1, "prefix": prefix, "suffix": SUFFIX, "path": "a.py"}
        sent = time.perf_counter()
        socket.send(json.dumps(frame | {"max_tokens": REPLY_TOKENS}))
        while (reply := json.loads(socket.recv()))["type"] == "queued":
            pass
        waited = time.perf_counter() - sent
        while reply["type"] == "delta":
            reply = json.loads(socket.recv())
        if reply["type"] == "error":
            raise SystemExit(reply["message"])
        stats = reply["stats"]
        yield {
            "at the client, ms": waited * 1e3,
            "in the queue, ms": stats["queue_ms"],
            "in the worker, ms": stats["first_token_ms"],
            "tokens prefilled": stats["prompt_tokens"] - stats["cached_tokens"],
        }


def over_a_socket(make_frame, stack, over):
    """Sends a frame on a socket of its own, and the next whenever its work ends."""
    endings = []
    with stack.client() as client:
        while not over.is_set():
            client.send(make_frame(), id="other")
            reply = {"type": "queued"}
            while reply["type"] not in ("done", "error"):
                if over.is_set():
                    client.send({"type": "cancel", "id": "other"})
                with suppress(TimeoutError):
                    reply = json.loads(client.socket.recv(1))
            endings.append(reply)
            over.wait(1 if reply["type"] == "error" else 0)
    written = sum((ending.get("stats") or {}).get("output_tokens", 0) for ending in endings)
    errors = {ending["code"] for ending in endings if ending["type"] == "error"}
    print(f"  Other work wrote {written:,} tokens in {len(endings)} replies.", *errors)


def raw_completions(stack, over):
    body = {"prompt": "Once", "max_tokens": 4000, "temperature": 100, "stream": True}
    pieces = 0
    while not over.is_set():
        with closing(http.client.HTTPConnection(stack.address)) as connection:
            headers = {"Content-Type": "application/json"}
            connection.request("POST", "/v1/completions", json.dumps(body), headers)
            lines = takewhile(lambda _: not over.is_set(), connection.getresponse())
            pieces += sum(b'"text"' in line for line in lines)
    print(f"  Raw completions came in {pieces:,} pieces.")


def other_work(long_text):
    """Returns the competing loads. Each long prompt begins differently, so no cache has it."""

    def chats(text, **fields):
        def make_frame():
            messages = [{"role": "user", "content": uuid.uuid4().hex + text}]
            return {"type": "chat", "messages": messages, **fields}

        return partial(over_a_socket, make_frame)

    essay = {"type": "chat", "messages": ESSAY, "temperature": 100, "max_tokens": 4000}
    oversized = (SOURCE * (OVERSIZED_CHARACTERS // len(SOURCE) + 1))[:OVERSIZED_CHARACTERS]
    return {
        "alone": [],
        "while an agent runs": [partial(over_a_socket, lambda: {"type": "run", "files": PROJECT})],
        "while a chat is written without a break": [partial(over_a_socket, lambda: essay)],
        "beside raw, long and oversized requests": [
            raw_completions,
            chats(long_text, max_tokens=1),
            chats(oversized),
        ],
    }


def text_of_length(tokenizer, tokens):
    ids = islice(cycle(tokenizer.encode(SOURCE)), tokens)
    return b"".join(map(tokenizer.token_bytes, ids)).decode(errors="ignore")


@contextmanager
def meanwhile(stack, works):
    """Runs each load in a process, since threads here would hold up the typist's clock."""
    context = multiprocessing.get_context("fork")
    over = context.Event()
    processes = [context.Process(target=work, args=(stack, over)) for work in works]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        over.set()
        for process in processes:
            process.join()
    if any(process.exitcode for process in processes):
        raise SystemExit("The other work failed.")


def measure(folder, model, device, dtype, keys):
    runtime = start(Options("", model, device, dtype), "worker", lambda _: None)
    print(f"{runtime.info.engine} in {runtime.info.dtype} on {runtime.info.device}, {keys} keys")
    with private_redis(folder) as url:
        report("In this process", list(in_this_process(runtime, url, keys)))
    tokens = min(LONG_PROMPT_TOKENS, runtime.info.context * 9 // 10)
    long_text = text_of_length(runtime.processor.tokenizer, tokens)
    print(f"The long prompts have about {tokens:,} tokens.")
    del runtime
    gc.unfreeze()
    gc.collect()
    torch.cuda.empty_cache()
    flags = (f"--model={model}", f"--device={device}", f"--dtype={dtype}")
    with running_stack(folder, *flags) as stack, stack.client() as client:
        for name, works in other_work(long_text).items():
            with meanwhile(stack, works):
                report(f"Websocket, {name}", list(at_the_websocket(client.socket, keys)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", help="a hub name, or a folder's absolute path")
    source.add_argument("--shape", choices=TIED)
    parser.add_argument("--tokenizer", help=f"a folder, for --shape (default: {MODEL}'s)")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dtype", choices=DTYPES, default="auto")
    parser.add_argument("--keys", type=int, default=300)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.shape:
            files = options.tokenizer or snapshot_download(MODEL, allow_patterns="tokenizer*.json")
            write_checkpoint(folder / "model", SHAPES[options.shape], files)
        model = options.model or str(folder / "model")
        measure(folder, model, options.device, options.dtype, options.keys)


if __name__ == "__main__":
    main()
