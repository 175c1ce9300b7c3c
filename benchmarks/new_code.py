"""Records a real model's new code in several languages, for `hotloop bench --replay`.

    python -m benchmarks new_code MODEL OUT.jsonl --dtype int8

The replies are greedy, and are written with the draft table. It prints each one's tokens a pass.
"""

import argparse
import json
from pathlib import Path

from inference.engines.cache import KVCache
from inference.engines.drafting.public_code import draft_table
from inference.flags import add_precision_flags
from inference.models.loading.hub import locate
from inference.request import Chat, Message, Request
from inference.worker.options import Options
from inference.worker.startup import start

TOKENS = 200
SYSTEM = Message("system", "You are a coding assistant.")
TASKS = {
    "Python": (
        "a function that groups a web server's log lines by status code",
        "a dataclass for a playlist, with shuffle and total duration",
        "a generator that reads a large file backwards, line by line",
        "a function that orders tasks by their dependencies",
    ),
    "JavaScript": (
        "a function that fetches every page of a paginated API",
        "an event emitter class with on, off and once",
        "a function that deep-merges two objects",
    ),
    "TypeScript": ("a typed queue with a fixed capacity", "a function that parses a query string"),
    "Go": ("a function that finds duplicate files by hash", "a set of strings safe for goroutines"),
    "Rust": ("a function that counts words in a file", "a stack that also tracks its minimum"),
    "Java": ("a class for a bank account with transfers", "a binary search over a sorted list"),
    "C": ("a ring buffer of bytes", "a function that reverses a linked list"),
    "C++": ("a matrix class with multiplication",),
    "SQL": ("a query for each customer's three largest orders",),
    "Bash": ("a script that backs up a folder and keeps the last seven copies",),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("out", type=Path)
    add_precision_flags(parser)
    given = parser.parse_args()
    options = Options("", given.model, None, given.dtype, 1024, kv_dtype=given.kv_dtype)
    runtime = start(options, "new-code", lambda _: None)
    tokenizer = locate(given.model) / "tokenizer.json"
    runtime.engine.draft_table = draft_table(tokenizer, runtime.weights.architecture.vocab)
    cache = KVCache(runtime.weights, 1024)
    with given.out.open("w") as out:
        for language, task in ((name, task) for name in TASKS for task in TASKS[name]):
            chat = Chat((SYSTEM, Message("user", f"Write, in {language}, {task}.")))
            request = Request("", "", chat, seed=0, max_tokens=TOKENS, temperature=0)
            job = runtime.processor.prepare(request).job
            passes = [step.tokens for step in runtime.engine.generate(job, cache) if step.tokens]
            reply = [token for tokens in passes for token in tokens]
            record = {"language": language, "prompt_ids": job.prompt, "reply_ids": reply}
            print(json.dumps(record), file=out, flush=True)
            print(f"{language:12}{len(reply) / len(passes):6.2f}  {task}", flush=True)


if __name__ == "__main__":
    main()
