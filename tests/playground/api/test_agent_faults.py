"""Faults that users of other agents have reported, through the websocket's `run`.

That a run which outlasts the broker's time-out runs once is in ../test_runs.py.
"""

from contextlib import suppress

import psutil

from tests.playground.projects import BROKEN, PASSING, run_on
from tests.playground.stack import is_alive, wait_for

SPAWNS = """\
import subprocess, sys


def test_spawn():
    child = [sys.executable, "-c", "import time; time.sleep(3600)", "never-ends"]
    subprocess.Popen(child, start_new_session=True).wait()
"""


def first_step(client, phase):
    while (frame := client.next(1)).get("phase") != phase:
        assert frame["type"] not in ("done", "error"), frame
    return frame


def cancel(client):
    client.send({"type": "cancel", "id": 1})
    while (frame := client.next(1))["type"] not in ("done", "error"):
        pass
    return frame


def test_a_reply_that_says_the_rest_is_unchanged_loses_no_code(steered, model):
    model.says("def add(a, b):\n    # the rest is unchanged\n    pass\n```")
    with steered.client() as client:
        client.send(run_on(BROKEN), id=1)
        step = first_step(client, "edit")
        assert (step["ok"], step["diff"]) == (False, "")
        assert "drops code" in step["summary"]
        assert cancel(client)["files"] == {}


def test_paths_come_from_the_workspace_and_never_from_the_model(steered, model):
    model.says(f"### pkg/a.py\n{PASSING['calc.py']}```")
    with steered.client() as client:
        done = client.ask(run_on(BROKEN))[-1]
    assert (done["status"], list(done["files"])) == ("passed", ["calc.py"])


def test_a_time_out_ends_a_child_that_never_would(steered, model):
    def find_child():
        for process in steered.descendants():
            with suppress(psutil.NoSuchProcess):
                if "never-ends" in process.cmdline():
                    return process
        return None

    model.says("", then="waits")
    with steered.client() as client:
        client.send(run_on({"test_spawn.py": SPAWNS}), id=1, test_seconds=5)
        child = wait_for(find_child, "the child")
        assert not first_step(client, "inspect")["ok"]
        assert not is_alive(child)
        cancel(client)
