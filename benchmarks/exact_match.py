"""How often a completion is exactly the missing code, with and without our trimming and healing.

    python -m benchmarks exact_match SINGLE_LINE_INFILLS.jsonl.gz --replies replies.jsonl

The file has a `prompt`, a `canonical_solution` of one line and a `suffix` in each row, as in
openai/human-eval-infilling. Both sides are greedy, and come from the same real worker. The plain
side is the model's own prompt, with nothing done to it or to the reply.
"""

import argparse
import gzip
import json
import random
import re
import subprocess
import sys
import tempfile
import uuid
from collections import defaultdict
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import mean

from inference.client import Client
from inference.events import Delta, Failed
from inference.flags import add_precision_flags
from inference.models.loading.hub import locate
from inference.request import Completion, Raw, Request
from inference.text.completion import find_fim_tokens
from inference.text.tokenizer import Tokenizer
from tests.playground.stack import wait_for
from tests.redis_server import private_redis

MAX_TOKENS = 64
SECOND_LINE = re.compile(r"\S.*\n\s*\S")  # after this, no more text can change the result


def cursors(row):
    """Yields each place of the cursor, with the prefix, the missing code and the suffix."""
    above, line, below = row["prompt"], row["canonical_solution"].rstrip(), row["suffix"]
    yield "On a line of its own", above, line, below
    first = len(line) - len(line.lstrip()) + 1
    if first < len(line):
        at = random.Random(row["task_id"]).randrange(first, len(line))
        yield "Inside the line", above + line[:at], line[at:], f"\n{below}"
    if inner := re.search(r"(?<=\()[^()]+(?=\))", line):
        rest = f"{line[inner.end() :]}\n{below}"
        yield "Between brackets", above + line[: inner.start()], inner[0], rest


def ask(client, prompt):
    text, request = "", Request(uuid.uuid4().hex, "benchmark", prompt, 0, MAX_TOKENS)
    with closing(client.stream(request)) as events:
        for event in events:
            if isinstance(event, Failed):
                raise SystemExit(event.message)
            text += event.text if isinstance(event, Delta) else ""
            if SECOND_LINE.search(text):
                break
    return text


@contextmanager
def worker(model, *flags):
    """Starts a worker, and yields a client and the worker's description once it is ready."""
    with (
        tempfile.TemporaryDirectory() as name,
        private_redis(Path(name)) as url,
        Client(url) as client,
        (Path(name) / "worker.log").open("w") as log,
    ):
        command = [sys.executable, "-m", "inference.worker", "--redis-url", url, "--model", model]

        def ready():
            if process.poll() is not None:
                raise SystemExit(Path(log.name).read_text())
            return next((info for info in client.workers() if info.state == "ready"), None)

        with subprocess.Popen([*command, *flags], stdout=log, stderr=log) as process:
            try:
                yield client, wait_for(ready, "the worker")
            finally:
                process.terminate()


def report(results):
    by_place = defaultdict(list)
    for result in results:
        plain, ours, missing = result["plain"], result["ours"], result["missing"]
        replies = (plain, plain.partition("\n")[0], ours, ours.partition("\n")[0])
        by_place[result["place"]].append([r.rstrip() == missing.rstrip() for r in replies])
    print("| The cursor | Lines | Plain | Plain, first line | Ours | Ours, first line |")
    for place, verdicts in by_place.items():
        shares = " | ".join(f"{mean(column):.1%}" for column in zip(*verdicts, strict=True))
        print(f"| {place} | {len(verdicts)} | {shares} |")


def results(client, info, rows, store):
    """Yields each result. It adds new ones to `store`, and reuses those of an earlier run."""
    store.seek(0)
    known = {tuple(result["key"]): result for result in map(json.loads, store)}
    marks = info.fill_in_middle and find_fim_tokens(Tokenizer(locate(info.model)).controls)
    for row in rows:
        for place, prefix, missing, suffix in cursors(row):
            key = (info.model, info.dtype, info.kv_dtype, row["task_id"], place)
            if key not in known:
                marked = marks and f"{marks.prefix}{prefix}{marks.suffix}{suffix}{marks.middle}"
                known[key] = {
                    "key": key,
                    "place": place,
                    "missing": missing,
                    "plain": ask(client, Raw(marked or prefix)),
                    "ours": ask(client, Completion(prefix, suffix)),
                }
                print(json.dumps(known[key]), file=store, flush=True)
            yield known[key]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--replies", type=Path, required=True, help="a file to keep them in")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--lines", type=int, default=200)
    add_precision_flags(parser)
    options = parser.parse_args()
    flags = f"--dtype={options.dtype}", f"--kv-dtype={options.kv_dtype}"
    with gzip.open(options.data, "rt") as file:
        rows = [row for row in map(json.loads, file) if row["canonical_solution"].strip()]
    chosen = sorted(random.Random(0).sample(range(len(rows)), min(options.lines, len(rows))))
    with worker(options.model, *flags) as (client, info), options.replies.open("a+") as store:
        report(results(client, info, [rows[index] for index in chosen], store))
        print(f"{info.model} in {info.dtype} on {info.device}")


if __name__ == "__main__":
    main()
