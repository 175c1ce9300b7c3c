"""Stands in for the agent's worker on a web-only stack, so that a test decides how runs go."""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import contextmanager, nullcontext

from agent import Result
from agent.workspace.version import file_diff
from playground.runs import frames
from tests.agent.scripted import ANSWER, Scripted
from tests.playground.databases import database_environment
from tests.playground.stack import HOTLOOP, PATIENCE, ROOT, wait_for

HANG = "hang"  # in place of a call: the model writes nothing until the run is stopped


class ScriptedAgent:
    """Each method deals with the oldest waiting run, in the worker's process."""

    def __init__(self, process):
        self._process = process

    def finish(self, changes):
        """Ends the run with new texts, given by path."""
        self._send(_finish, changes)
        self.wait()

    def replay(self, events, result):
        self._send(_replay, events, result)
        self.wait()

    def converse(self, workspace, turns):
        """Stores a conversation of ended runs. Each turn is a task, its events and its result."""
        self._send(_converse, workspace, turns)
        self.wait()

    def begin(self, *calls, **script):
        """Has the real agent work on the run, with a `Scripted` model."""
        self._send(_work, calls, script)

    def play(self, *calls, **script):
        """Like `begin`, but waits for the ending, and returns the first thing the model read."""
        self.begin(*calls, **script)
        return self.wait()

    def wait(self):
        return pickle.load(self._process.stdout)

    def _send(self, *job):
        pickle.dump(job, self._process.stdin)
        self._process.stdin.flush()


@contextmanager
def scripted_agent(stack):
    script = f"import {__name__} as agent; agent.serve()"
    environment = {"HOTLOOP_DATA_DIR": str(stack.data), **database_environment(stack.data)}
    with subprocess.Popen(
        [*HOTLOOP, "shell", "--verbosity=0", "-c", script],
        cwd=ROOT,
        env={**os.environ, **environment},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        yield ScriptedAgent(process)


def serve():
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    while sys.stdin.buffer.peek():
        job, *values = pickle.load(sys.stdin.buffer)
        pickle.dump(job(*values), answers)
        answers.flush()


def _claim():
    from playground.runs import store

    return wait_for(store.claim_next, "a run")


def _end(run, events, result):
    from playground.runs import store

    store.append(run.id.hex, [*frames.progress(events), frames.ending(result)])


def _finish(changes):
    before = (run := _claim()).given_contents()
    diffs = (file_diff(path, before[path], text.encode()) for path, text in changes.items())
    _end(run, [], Result("passed", "", "".join(diffs), changes, evidence="review"))


def _replay(events, result):
    _end(_claim(), events, result)


def _converse(name, turns):
    from playground.runs import store
    from playground.runs.options import RunOptions
    from playground.workspaces.models import Workspace

    workspace, last = Workspace.objects.get(id=name), None
    files = workspace.contents()
    for task, events, result in turns:
        last = store.create(workspace.owner, task, files, RunOptions(continues=last), workspace)
        _replay(events, result)


def _work(calls, script):
    from playground.runs import work

    cancelled = threading.Event()

    def hang(request):
        cancelled.wait(PATIENCE)
        return ANSWER

    model = Scripted(calls=[hang if call == HANG else call for call in calls], **script)
    model.cancel = lambda request_id: cancelled.set()
    work.Client = lambda url: nullcontext(model)
    work.work_on(_claim(), threading.Event())
    return model.turns[0].messages[1].content if model.turns else ""
