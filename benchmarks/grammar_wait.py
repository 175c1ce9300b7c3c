"""How long a keystroke waits in the queue while someone else's grammar is compiled.

    python -m benchmarks grammar_wait

A real worker process serves a tiny seeded model with SmolLM3's tokenizer and template, so that
passes take little of the time. One owner sends chats without a pause, each with a cached prompt
and a grammar that the worker has not seen, while another types.
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from dataclasses import replace
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download

from benchmarks.grammar_speed import TOKENIZER
from inference.client import Client
from inference.events import Failed
from inference.request import Chat, Completion, Request, ResponseFormat
from tests.inference import seeded
from tests.inference.text.chatting import HELLO
from tests.inference.worker.schemas import USUAL_TOOLS
from tests.redis_server import private_redis

LOOSE = Chat((HELLO,), USUAL_TOOLS)


def twenty_tools():
    """Returns a chat whose tools are strict at random: a new grammar, with the same prompt."""
    return replace(
        LOOSE, tools=tuple(replace(t, strict=random.random() < 0.5) for t in USUAL_TOOLS)
    )


def slow_schema():
    pattern = f"^((a{{1000}}){{1000}}){{{random.randint(1000, 9999)}}}$"
    schema = json.dumps({"type": "string", "pattern": pattern})
    return Chat((HELLO,), response_format=ResponseFormat(schema))


def stats(client, owner, prompt):
    *_, done = client.stream(Request(uuid.uuid4().hex, owner, prompt, 0, max_tokens=1))
    if isinstance(done, Failed):
        raise SystemExit(done.message)
    return done.stats


def chat_until(typed, client, chat, times):
    while chat and not typed.is_set():
        times.append(stats(client, "ada", chat()).first_token_ms)


def measure(client, title, chat, keys):
    typed, times, waits = threading.Event(), [], []
    other = threading.Thread(target=chat_until, args=[typed, client, chat, times])
    other.start()
    for _ in range(keys):
        time.sleep(random.uniform(0.05, 0.15))
        waits.append(stats(client, "eve", Completion("x = ")).queue_ms)
    typed.set()
    other.join()
    waited = "".join(f"{ms:>9.1f}" for ms in np.percentile(waits, [50, 95, 100]))
    print(f"{title:28}{waited}{f'{np.median(times):>21.1f}' if times else ''}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--keys", type=int, default=100)
    keys = parser.parse_args().keys
    with tempfile.TemporaryDirectory() as name, private_redis(folder := Path(name)) as url:
        seeded.write_model(folder, vocab_size=128_256, hidden_size=32, max_position_embeddings=4096)
        files = ["tokenizer*.json", "*.jinja"]
        source = Path(snapshot_download(TOKENIZER, allow_patterns=files))
        for file in itertools.chain(*map(source.glob, files)):
            (folder / file.name).symlink_to(file)
        flags = ["--redis-url", url, "--model", name, "--device", "cpu", "--dtype", "float32"]
        worker = subprocess.Popen(
            [sys.executable, "-m", "inference.worker", *flags],
            env=os.environ | {"HOTLOOP_DRAFT_TABLE": "off"},
            stdout=subprocess.DEVNULL,
        )
        try:
            with Client(url) as client:
                stats(client, "ada", LOOSE)
                print(f"{'Meanwhile, in ms':28}   median      95%     most   chat's first token")
                measure(client, "nothing", None, keys)
                measure(client, "20 tools, compiled before", lambda: LOOSE, keys)
                measure(client, "20 tools, new each time", twenty_tools, keys)
                measure(client, "a very slow schema", slow_schema, keys)
        finally:
            worker.terminate()
            worker.wait()


if __name__ == "__main__":
    main()
