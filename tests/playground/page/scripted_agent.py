"""Stands in for the agent's worker on a web-only stack, and ends runs with given changes."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

from tests.playground.databases import database_environment
from tests.playground.stack import HOTLOOP, ROOT, wait_for


@contextmanager
def scripted_agent(stack):
    """Yields a function that ends the oldest waiting run with new texts, given by path."""
    script = f"import {__name__} as agent; agent.serve()"
    environment = {"HOTLOOP_DATA_DIR": str(stack.data), **database_environment(stack.data)}
    with subprocess.Popen(
        [*HOTLOOP, "shell", "--verbosity=0", "-c", script],
        cwd=ROOT,
        env={**os.environ, **environment},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def finish(changes):
            print(json.dumps(changes), file=process.stdin, flush=True)
            assert process.stdout.readline() == "ended\n"

        yield finish


def serve():
    from agent import Result
    from agent.workspace.diff import file_diff
    from playground.runs import frames, store

    for changes in map(json.loads, sys.stdin):
        run = wait_for(store.claim_next, "a run")
        before = run.given_files()
        diffs = (file_diff(p, before[p].encode(), text.encode()) for p, text in changes.items())
        result = Result("passed", "", "".join(diffs), changes, evidence="review")
        store.append(run.id.hex, [frames.ending(result)])
        print("ended", flush=True)
