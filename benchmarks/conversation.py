"""How much of a tool conversation comes from the cache, and what a real model does with its tools.

    python -m benchmarks conversation MODEL --dtype int4 [--reasoning] [--system]

The client trims each reply, serialises its arguments anew and drops its reasoning. Between turns it
asks for a title, and after an answer it also adds a side question to the conversation. The user
gives the next task when the model answers without a call, or has had three turns.
"""

import argparse
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from inference.client import Client
from inference.events import Failed, join_calls
from inference.request import Chat, Message, Tool
from inference.worker.options import Options
from inference.worker.startup import start
from tests.inference.text.chatting import TEXT, respelt
from tests.inference.worker.serving import Answer, Asker
from tests.redis_server import private_redis

FILES = {
    "shop.py": "TAX = 0.2\n\n\ndef total(prices):\n    return sum(prices) * (1 + TAX)\n",
    "notes.txt": "The release is on Friday.\n",
}
# Each task comes with what says, given the model's last words, whether it was done.
TASKS = {
    "Read shop.py, and tell me the tax rate.": lambda said: "0.2" in said or "20%" in said,
    "Change the tax rate in shop.py to 0.25.": lambda _: (
        "TAX = 0.25" in FILES["shop.py"] and "def total" in FILES["shop.py"]
    ),
    "Which files are in the project?": lambda said: "notes.txt" in said,
    "When is the release? Look in notes.txt.": lambda said: "Friday" in said,
    "What is the capital of France?": lambda said: "Paris" in said,
    "Create hello.py, which prints hello.": lambda _: "print(" in FILES.get("hello.py", ""),
}
TURNS_PER_TASK = 3
TITLE = "Write a title of five words for a conversation that has come to turn {}. Write only that."
FORK = Message("user", "Guess what I will ask next, in one short line, and use no tool. " * 3)
SYSTEM = Message("system", "You are a coding agent. Use your tools to work on the user's project.")


def list_files():
    """Lists the files of the project."""
    return "\n".join(FILES)


def read_file(path):
    """Returns the text of a file."""
    return FILES.get(path, f"There is no file {path}.")


def write_file(path, text):
    """Creates a file, or replaces its whole text."""
    FILES[path] = text
    return f"Wrote {path}."


FUNCTIONS = {function.__name__: function for function in (list_files, read_file, write_file)}


def describe(function):
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    schema = {"type": "object", "properties": dict.fromkeys(names, TEXT), "required": names}
    return Tool(function.__name__, function.__doc__, json.dumps(schema))


class PatientAsker(Asker):
    """Reads a reply while it is written, since a reply unread for a minute is dropped."""

    def __call__(self, prompt, **options):
        with ThreadPoolExecutor(1) as thread:
            answer = thread.submit(Answer.of, self.submit(prompt, **options))
            self.serve_next()
            return answer.result()


def as_chat(messages, options):
    tools = tuple(map(describe, FUNCTIONS.values()))
    return Chat(tuple(messages), tools, reasoning=options.reasoning)


def take_turn(ask, messages, options):
    """Adds the model's reply and its tools' results to the messages, and returns its answer."""
    answer = ask(as_chat(messages, options), temperature=0, max_tokens=options.max_tokens)
    if isinstance(answer.ending, Failed):
        raise SystemExit(answer.ending.message)
    stats, reason = answer.ending.stats, answer.ending.finish_reason
    calls = join_calls(piece for delta in answer.deltas for piece in delta.calls)
    calls = calls if reason == "tool_calls" else ()
    print(
        f"  {stats.cached_tokens:,} of {stats.prompt_tokens:,} cached, "
        f"{stats.output_tokens} written ({stats.reasoning_tokens} reasoning), {reason}: "
        f"{answer.text!r} {[call.name + call.arguments for call in calls]}",
        flush=True,
    )
    messages.append(respelt(Message("assistant", answer.text, calls)))
    for call in calls:
        result = FUNCTIONS[call.name](**json.loads(call.arguments))
        messages.append(Message("tool", result, tool_call_id="theirs"))
    ask(Chat((Message("user", TITLE.format(len(messages))),)), max_tokens=2)
    return answer


def converse(ask, options):
    messages, turns, shares, done = [SYSTEM] if options.system else [], [], [], 0

    def note_share(answer):
        """Notes the cached share of the last turn's prompt and all that the model wrote to it."""
        for last in turns[-1:]:
            earlier = last.prompt_tokens + last.output_tokens
            shares.append(answer.ending.stats.cached_tokens / earlier)

    for task, is_done in TASKS.items():
        print(task)
        messages.append(Message("user", task))
        for _ in range(TURNS_PER_TASK):
            answer = take_turn(ask, messages, options)
            note_share(answer)
            turns.append(answer.ending.stats)
            if messages[-1].role != "tool":
                note_share(ask(as_chat([*messages, FORK], options), max_tokens=2))
                break
        done += is_done(answer.text)
    print(f"{done} of {len(TASKS)} tasks were done, in {len(turns)} turns.")
    print(f"At least {min(shares):.1%} of each turn's earlier prompt came from the cache.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--max-tokens", type=int, default=400)
    parser.add_argument("--reasoning", action="store_true")
    parser.add_argument("--system", action="store_true", help="begin with a system message")
    options = parser.parse_args()
    runtime = start(Options("", options.model, None, options.dtype, 8192), "w", lambda _: None)
    print(f"{runtime.info.model} in {runtime.info.dtype} on {runtime.info.device}")
    with (
        tempfile.TemporaryDirectory() as folder,
        private_redis(Path(folder)) as url,
        Client(url) as client,
    ):
        converse(PatientAsker(runtime, client, url), options)


if __name__ == "__main__":
    main()
