"""`python -m tests.playground.fast_run RUN` works on a run at a GPU's rate of tokens."""

import sys
import threading
import time

import django

from agent.events import Result, Step, Writing

REPLIES, REPLY_TOKENS, TOKEN_SECONDS = 300, 100, 0.0001  # 10,000 tokens/s for three seconds
DIFF = "+" * 100_000  # so that the whole run is far more than a connection may leave unread


def token_text(number):
    return f"{number} naïve 漢 🚀\n"


def main(run_id):
    from playground.runs import frames, store
    from playground.runs.work import Recorder

    assert store.claim_next()
    recorder = Recorder(run_id, threading.Event())
    start = time.monotonic()
    with recorder.recording():
        for reply in range(REPLIES):
            time.sleep(max(0, start + reply * REPLY_TOKENS * TOKEN_SECONDS - time.monotonic()))
            for number in range(reply * REPLY_TOKENS, (reply + 1) * REPLY_TOKENS):
                recorder.add(Writing(reply + 1, "a.py", token_text(number), 1))
            recorder.add(Step("edit", "Wrote a.py.", attempt=reply + 1, diff=DIFF))
    store.append(run_id, [frames.ending(Result("failed", "The script has ended."))])


if __name__ == "__main__":
    django.setup()
    main(sys.argv[1])
