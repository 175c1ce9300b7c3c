"""The evaluation, and the loop with a real model."""

import gzip
import json
import os
import subprocess
import sys
import time

import pytest

from agent import Budget, Project, run_agent
from agent.evaluate.__main__ import main
from agent.evaluate.tasks import Problem, make_case, variants
from inference.client import Client
from inference.events import Delta
from inference.request import Edit, Request
from tests.inference.seeded import SMOLLM

CODE = '''\
def f(xs, é):
    """Doc."""
    n = 0
    for x in xs:
        if x < é:
            n += x
    return n
'''
ADD = {
    "task_id": "add",
    "prompt": 'def add(a, b):\n    """Return the sum of a and b."""\n',
    "entry_point": "add",
    "canonical_solution": "    return a + b\n",
    "test": "def check(candidate):\n    assert candidate(2, 3) == 5\n",
}


@pytest.fixture(scope="module")
def served(tmp_path_factory, redis_build):
    from tests.redis_server import private_redis

    with private_redis(tmp_path_factory.mktemp("r"), redis_build) as url, Client(url) as client:
        command = [sys.executable, "-m", "inference.worker", "--redis-url", url, "--model", SMOLLM]
        one_thread = os.environ | {"OMP_NUM_THREADS": "1"}  # more would spin on a busy machine
        with subprocess.Popen([*command, "--context", "1024"], env=one_thread) as worker:
            try:
                while not any(info.state == "ready" for info in client.workers()):
                    assert worker.poll() is None
                    time.sleep(0.1)
                yield url
            finally:
                worker.terminate()


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("swapped operator", "n += x", "n -= x"),
        ("off by one", "n = 0", "n = 1"),
        ("off by one", "x < é", "x <= é"),
        ("wrong variable", "return n", "return x"),
        ("negated condition", "x < é", "not x < é"),
        ("dropped statement", "    n = 0\n", ""),
    ],
)
def test_each_kind_of_bug_changes_one_spot(kind, old, new):
    buggy = variants(CODE, "f", kind)
    assert CODE.replace(old, new) in buggy
    assert all('"""Doc."""' in variant for variant in buggy)


def test_a_bug_that_the_tests_miss_is_not_planted():
    blind = {**ADD, "test": "def check(candidate):\n    candidate(2, 3)\n"}
    assert make_case(Problem(**blind), "mend", seed=0) is None


def test_an_edit_streams_only_the_new_text(served):
    edit = Edit("    def add(a, b):\r\n        return a + b", "Rename add to plus.", "a.py")
    with Client(served) as client:
        *events, done = client.stream(Request("edit", "ada", edit, seed=0))
    text = "".join(event.text for event in events if isinstance(event, Delta))
    assert text.startswith("    def ")
    assert text.endswith("\r\n        return a + b")
    assert done.finish_reason == "stop"


def test_a_real_model_fixes_a_bug(served):
    files = Problem(**ADD).files(ADD["prompt"] + "    return a - b\n")
    with Client(served) as client:
        result = run_agent(Project.from_files(files), client, budget=Budget(attempts=6))
    assert result.status == "passed"
    assert "+    return a + b\n" in result.diff


def test_an_evaluation_goes_on_where_it_stopped(served, tmp_path, capsys):
    tasks, results = tmp_path / "tasks.jsonl.gz", tmp_path / "results.jsonl"
    tasks.write_bytes(gzip.compress(json.dumps(ADD).encode()))
    command = [str(tasks), "--redis-url", served, "--results", str(results), "--max-attempts", "1"]
    assert main([*command, "--sets", "write"]) == 0
    first = results.read_text()
    assert main(command) == 0
    assert results.read_text().startswith(first)
    assert [json.loads(row)["set"] for row in results.read_text().splitlines()] == ["write", "mend"]
    assert "One greedy try" in capsys.readouterr().out
    assert main([*command, "--seed", "1"]) == 2
    assert "was measured with" in capsys.readouterr().err


def test_a_bad_task_file_is_named_with_its_line(tmp_path, capsys):
    tasks = tmp_path / "tasks.jsonl"
    tasks.write_text(json.dumps(ADD) + '\n\n{"task_id": "a", "prompt": "", "test": ""}\n')
    assert main([str(tasks), "--redis-url", "unix:///absent"]) == 2
    assert f"Line 3 of {tasks} has no entry_point, canonical_solution" in capsys.readouterr().err
