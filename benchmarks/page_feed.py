"""A stand-in for /ws/v1/ that replays text at a fixed rate, as a fast GPU would write it."""

import json
import time
from itertools import cycle, islice, pairwise

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from agent.events import Result, Step, Writing
from agent.workspace.version import file_diff
from playground.runs import frames
from tests.playground.stack import MODEL, ROOT

BATCH_SECONDS = 0.005  # as the worker batches
TRY_TOKENS = 500
SECTION_LINES = 40


def source_lines():
    """Returns lines of this project's own Python."""
    lines = (path.read_text().splitlines() for path in sorted(ROOT.glob("agent/**/*.py")))
    return [line for file in lines for line in file if line.isascii() and "``" not in line]


def pieces(lines, count):
    """Returns the text of each of the first `count` tokens of the lines."""
    folder = snapshot_download(MODEL, allow_patterns="tokenizer.json")
    text = "\n".join(islice(cycle(lines), count // 4))
    starts = [
        start for start, _ in Tokenizer.from_file(f"{folder}/tokenizer.json").encode(text).offsets
    ]
    return [text[start:end] for start, end in pairwise(starts[: count + 1])]


def chat_lines():
    lines = source_lines()
    for start in range(0, len(lines), SECTION_LINES):
        yield f"Part {start} follows, and it shows how the loop goes on from there."
        yield from ["```python", *lines[start : start + SECTION_LINES], "```"]


class Feed:
    def __init__(self, rate, seconds):
        self.rate = rate
        code = pieces(source_lines(), rate * seconds)
        self.tokens = {"chat": pieces(list(chat_lines()), len(code)), "edit": code, "run": code}
        self.seconds = None  # that the last reply took to send

    def serve(self, socket):
        for request in map(json.loads, socket):
            if request["type"] in self.tokens:
                for seq, body in enumerate(self._replies(request["type"])):
                    socket.send(json.dumps({**body, "id": request["id"], "seq": seq}))

    def _replies(self, kind):
        yield frames.queued("0" * 32, 0)
        tokens, batch = self.tokens[kind], round(self.rate * BATCH_SECONDS)
        began = time.monotonic()
        for start in range(0, len(tokens), batch):
            time.sleep(max(0, began + start / self.rate - time.monotonic()))
            attempt, end = start // TRY_TOKENS + 1, start + batch
            yield from frames.progress(
                [Writing(attempt, "a.py", "".join(tokens[start:end]), batch)]
            )
            if kind == "run" and end % TRY_TOKENS == 0:
                yield from frames.progress(_steps(attempt, "".join(tokens[end - TRY_TOKENS : end])))
        self.seconds = time.monotonic() - began
        yield frames.ending(Result("failed", "The text has ended.", tokens=len(tokens)))


def conversation(text, turns):
    """Returns each turn's task, events and result: four tries, and three changes to `text`."""
    lines = text.split("\n")
    replies = ["\n".join(lines[start : start + 40]) for start in range(0, 160, 40)]
    events = [
        event
        for attempt, reply in enumerate(replies, 1)
        for event in (Writing(attempt, "a.py", reply, TRY_TOKENS), *_steps(attempt, reply))
    ]
    new = "\n".join(f"{line}  # new" if at % 100 == 50 else line for at, line in enumerate(lines))
    diff = file_diff("a.py", text.encode(), new.encode())
    result = Result("passed", "Done.", diff, {"a.py": new}, len(replies), evidence="review")
    return [(f"Change a.py in way number {n}, and say why.", events, result) for n in range(turns)]


def _steps(attempt, reply):
    """Returns a try's steps. Every other try is rejected, and so shows its reply, not a diff."""
    if attempt % 2:
        return [
            Step("edit", "Rejected.", ok=False, attempt=attempt, tokens=TRY_TOKENS, seconds=0.05)
        ]
    added = [f"+{line}\n" for line in reply.split("\n")]
    diff = f"--- /dev/null\n+++ b/a.py\n@@ -0,0 +1,{len(added)} @@\n{''.join(added)}"
    return [
        Step("edit", "Wrote a.py.", attempt=attempt, diff=diff, tokens=TRY_TOKENS, seconds=0.05),
        Step("test", "It fails.", ("test_a.py::test_a: assert 0",), ok=False, attempt=attempt),
    ]
