"""Whether replies follow generated schemas, and whether drafts change any.

    python -m benchmarks schemas --count 500

Each schema is a chat's `response_format`, and goes through Redis and the worker's own code twice
with one seed: without drafts, and with them. `jsonschema` judges the replies that end.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from jsonschema import ValidationError

from inference.client import Client
from inference.events import Failed
from inference.worker.options import Options
from inference.worker.startup import start
from tests.inference.seeded import SMOLLM
from tests.inference.worker.schemas import replies_to, validate
from tests.inference.worker.serving import Asker
from tests.redis_server import private_redis

FAULTS = ("failed", "changed by drafts", "invalid")


def outcome(seed, plain, drafted):
    if isinstance(plain.ending, Failed) or isinstance(drafted.ending, Failed):
        return "failed"
    if plain.tokens != drafted.tokens:
        return "changed by drafts"
    if plain.ending.finish_reason == "length":
        return "cut short"
    try:
        validate(plain.text, seed)
    except (ValueError, ValidationError):
        return "invalid"
    return "valid"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default=SMOLLM)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--max-tokens", type=int, default=200)
    options = parser.parse_args()
    runtime = start(Options("", options.model, None, options.dtype, 4096), "w", lambda _: None)
    counts = Counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        private_redis(Path(folder)) as url,
        Client(url) as client,
    ):
        ask = Asker(runtime, client, url)
        for seed in range(options.count):
            plain, drafted = replies_to(ask, seed, max_tokens=options.max_tokens)
            counts[result := outcome(seed, plain, drafted)] += 1
            if result in FAULTS:
                print(f"Schema {seed} {result}: {plain.text!r}, {drafted.text!r}, {plain.ending}")
            else:
                counts["tokens"] += len(plain.tokens)
                counts["accepted draft tokens"] += drafted.ending.stats.accepted_draft_tokens
            if seed % 25 == 24:
                print(seed + 1, dict(counts), flush=True)
    info = runtime.info
    print(f"{info.model} in {info.dtype}, {info.engine} engine on {info.device}: {dict(counts)}")
    return any(counts[fault] for fault in FAULTS)


if __name__ == "__main__":
    sys.exit(main())
