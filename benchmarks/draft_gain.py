"""What the draft table gains on new code, with real weights, at a websocket client of `hotloop up`.

    python -m benchmarks draft_gain MODEL --device cuda --dtype int4

It asks for the same greedy replies with the table and without it, and from the checkout that
`--against` names. It exits with 1 if the table changes a reply.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.new_code import SYSTEM, TASKS, TOKENS
from tests.playground.stack import ROOT, running_stack, text_of, wait_for

QUESTIONS = [f"Write, in {name}, {task}." for name, tasks in TASKS.items() for task in tasks]


def replies(options, checkout, *, table):
    """Yields each reply's text, and its stats."""
    flags = (f"--model={options.model}", f"--device={options.device}", f"--dtype={options.dtype}")
    settings = {"HOTLOOP_DRAFT_TABLE": "on" if table else "off"}
    command = [sys.executable, str(checkout / "manage.py")]
    if checkout != ROOT:
        settings["PYTHONPATH"] = str(checkout)
    with (
        tempfile.TemporaryDirectory() as folder,
        running_stack(Path(folder), *flags, "--context=2048", command=command, **settings) as stack,
        stack.client() as client,
    ):
        if table:
            wait_for(lambda: "The draft table is ready" in stack.output, "the draft table")
        for question in QUESTIONS[:: options.every]:
            messages = [{"role": "system", "content": SYSTEM.content}]
            messages.append({"role": "user", "content": question})
            frames = client.ask(
                {"type": "chat", "messages": messages}, temperature=0, max_tokens=options.tokens
            )
            if frames[-1]["type"] == "error":
                raise SystemExit(frames[-1]["message"])
            yield text_of(frames), frames[-1]["stats"]


def report(name, rows):
    stats = [each for _, each in rows]
    tokens, passes = (sum(each[field] for each in stats) for field in ("output_tokens", "passes"))
    seconds = sum(each["output_tokens"] / each["tokens_per_second"] for each in stats)
    print(
        f"{name}: {tokens / seconds:,.1f} tokens/s and {tokens / passes:.2f} a pass, over "
        f"{tokens:,} tokens.",
        "{engine}, {dtype}, {device}".format(**stats[0]),
        flush=True,
    )
    return [text for text, _ in rows]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", help="a hub name, or a folder's absolute path")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dtype", default="int4")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--every", type=int, default=1, help="takes every nth of the 20 tasks")
    parser.add_argument("--tokens", type=int, default=TOKENS, help="of each reply")
    options = parser.parse_args()
    drafted = report("With the table", list(replies(options, ROOT, table=True)))
    plain = report("Without it", list(replies(options, ROOT, table=False)))
    if options.against:
        report(options.against, list(replies(options, options.against.resolve(), table=False)))
    print(f"\n{QUESTIONS[0]}\n\n{drafted[0]}")
    if drafted != plain:
        raise SystemExit("The table changed a reply.")


if __name__ == "__main__":
    main()
