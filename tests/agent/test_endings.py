"""Each way that a run ends, with the real sandbox."""

import itertools
import json
import sys
import threading
import venv
from dataclasses import asdict

import pytest

from agent import AgentError, Budget, Project, Step, Writing, run_agent
from inference.client import Client
from inference.events import Failed
from tests.agent.scripted import FILES, PRICES, RIGHT, TESTS, WRONG, edit, plan, run, talk

FIXED = PRICES.replace("price + count", "price * count")


def test_a_pass_brings_the_change_and_a_step_for_each_phase():
    done = run(FILES, RIGHT)
    assert (done.result.status, done.result.tests_pass) == ("passed", True)
    assert done.result.changes == {"prices.py": FIXED}
    assert "-    return price + count\n+    return price * count\n" in done.result.diff
    steps = [event for event in done.events if isinstance(event, Step)]
    assert [step.phase for step in steps] == ["inspect", "plan", "edit", "test"]
    assert (steps[2].tokens, steps[2].tokens_per_second) == (done.result.tokens, 100)
    assert 0 < sum(step.seconds for step in steps) <= done.result.seconds + 0.01
    assert [event.text for event in done.events if isinstance(event, Writing)] == [RIGHT]
    assert json.dumps([asdict(event) for event in (*done.events, done.result)])


def test_passing_tests_need_no_model():
    done = run({**FILES, "prices.py": FIXED})
    assert (done.result.status, done.result.diff) == ("already_passing", "")
    assert not done.model.requests


def test_a_task_that_only_asks_for_a_pass_needs_no_plan():
    task, intent = "Make the failing tests pass.", {"kind": "failing_tests"}
    done = talk(FILES, task, edits=[RIGHT], intent=intent)
    assert (done.result.status, done.result.evidence) == ("passed", "tests")
    assert not done.model.turns
    fixed = {**FILES, "prices.py": FIXED}
    assert talk(fixed, task, intent=intent).result.status == "already_passing"


def test_a_narrowed_run_says_what_ran(tmp_path):
    for path, text in FILES.items():
        (tmp_path / path).write_text(text)
    result = run(Project.from_folder(tmp_path, tests=["test_prices.py::test_net"]), RIGHT).result
    assert result.message.startswith("The tests in test_prices.py::test_net, which alone were run")


def test_cases_whose_ids_differ_in_each_run_are_matched():
    tests = (
        "import uuid, pytest\nfrom prices import net\n"
        "@pytest.mark.parametrize('n, key', [(0, str(uuid.uuid4())), (3, str(uuid.uuid4()))])\n"
        "def test_net(n, key): assert net(n, n) == n * n\n"
    )
    result = run({**FILES, "test_prices.py": tests}, RIGHT).result
    assert (result.status, result.evidence) == ("passed", "tests")


@pytest.mark.parametrize(("passes_in", "status"), [({2, 3}, "already_passing"), ({3, 5}, "failed")])
def test_a_flaky_test_is_named_and_earns_no_credit(passes_in, status):
    class Flaky(Project):
        """Its test passes in some of its runs, whatever the code."""

        def open_sandbox(self):
            sandbox, numbers = super().open_sandbox(), itertools.count(1)
            run_tests = sandbox.run_tests

            def by_chance(changes, **options):
                luck = f"LUCKY = {next(numbers) in passes_in}\n".encode()
                return run_tests({**changes, "luck.py": luck}, **options)

            sandbox.run_tests = by_chance
            return sandbox

    tests = "import luck, prices\ndef test_net():\n    assert prices.net(1, 1) < 9 and luck.LUCKY\n"
    result = run(Flaky.from_files({**FILES, "test_prices.py": tests}), RIGHT).result
    assert (result.status, result.changes) == (status, {})
    assert "flaky: test_prices.py::test_net" in result.message


def test_no_tests_and_no_task():
    assert run({"prices.py": PRICES}).result.status == "no_tests"


def test_a_test_that_fails_only_under_line_recording_gets_no_edit():
    recording = "sys.gettrace() or any(map(sys.monitoring.get_tool, range(6)))"
    recording = recording if sys.version_info >= (3, 12) else "sys.gettrace()"
    done = run({"test_a.py": f"import sys\ndef test_a(): assert not ({recording})\n"})
    assert "1 failed" in done.said("inspect")
    assert done.result.status == "already_passing"


def test_a_failure_changes_nothing_and_shows_the_best_try():
    result = run(FILES, WRONG).result
    assert (result.status, result.changes) == ("failed", {})
    assert "attempts (1)" in result.message
    assert "best try" in result.message
    assert "+    return price - count" in result.diff


def test_the_budget_of_tokens_also_cuts_a_reply():
    done = run(FILES, RIGHT, budget=Budget(tokens=5))
    assert (done.result.status, done.result.tokens) == ("failed", 5)
    assert "tokens (5)" in done.result.message
    assert "doesn't end" in done.said("edit")


def test_the_budget_of_time_ends_a_test_run():
    files = {"test_wait.py": "import time\ndef test_wait(): time.sleep(600)\n"}
    result = run(files, budget=Budget(seconds=1)).result
    assert (result.status, result.message) == ("failed", "The budget of time (1 s) ran out.")


def test_cancelling_drops_the_reply_in_progress():
    cancel = threading.Event()
    result = run(FILES, lambda _: cancel.set() or RIGHT, cancel=cancel).result
    assert (result.status, result.changes, result.diff) == ("cancelled", {}, "")


def test_cancelling_reaches_a_request_that_waits_for_a_worker(redis_url):
    cancel = threading.Event()

    def emit(event):
        if event.phase == "plan":
            threading.Timer(0.3, cancel.set).start()

    with Client(redis_url) as client:
        result = run_agent(Project.from_files(FILES), client, emit=emit, cancel=cancel)
    assert result.status == "cancelled"


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"prices.py": "import absent_package\n" + PRICES}, "module absent_package"),
        ({"test_prices.py": TESTS + "def test_a(mocker): pass\n"}, "fixture mocker"),
        ({"pytest.ini": "[pytest]\naddopts = --absent-option\n"}, "--absent-option"),
    ],
)
def test_a_missing_dependency_costs_no_tries(files, named):
    result = run({**FILES, **files}).result
    assert (result.status, result.attempts) == ("missing_dependency", 0)
    assert named in result.message


def test_an_environment_without_pytest_matters_only_if_there_are_tests(tmp_path):
    venv.create(tmp_path / ".venv", symlinks=True)
    (tmp_path / "prices.py").write_text(PRICES)
    calls = plan("prices.py"), edit("prices.py")
    done = talk(Project.from_folder(tmp_path), "Mend net", *calls, edits=[RIGHT])
    assert done.result.status == "unverified"
    (tmp_path / "test_prices.py").write_text(TESTS)
    result = run(Project.from_folder(tmp_path)).result
    assert result.status == "missing_dependency"
    assert f"{tmp_path}/.venv/bin/python -m pip install" in result.message


def test_a_model_that_is_gone_is_an_error_and_a_lost_reply_is_not():
    result = run(FILES, Failed("no_worker", "No worker was ready."), attempts=9).result
    assert (result.status, result.message) == ("error", "No worker was ready.")
    lost = Failed("out_of_memory", "The worker ran out of memory.")
    done = run(FILES, lost, completions=["\n    return price * count\n"], attempts=2)
    assert done.result.status == "passed"


def test_a_failure_that_points_nowhere_asks_for_a_place():
    result = run({"test_a.py": "def test_a():\n    assert 1 == 2\n"}).result
    assert (result.status, result.attempts) == ("failed", 0)
    assert "Name the file or the function" in result.message


@pytest.mark.parametrize(
    "body",
    [
        "import os; os._exit(0)",
        "import pytest; pytest.skip()",
        "import pytest; pytest.xfail()",
        "import pytest; pytest.exit('done', 0)",
        "import sys; sys.exit(0)",
    ],
)
def test_silencing_a_test_is_no_pass(body):
    reply = f"def net(price, count):\n    if price: {body}\n    return 0\n"
    done = run(FILES, reply)
    assert done.steps("test")
    assert (done.result.status, done.result.changes) == ("failed", {})


def test_a_test_that_is_no_longer_collected_is_no_pass():
    files = {
        "cases.py": "def cases():\n    return [1, 2]\n",
        "test_cases.py": "import pytest\nfrom cases import cases\n"
        "@pytest.mark.parametrize('n', cases())\ndef test_n(n):\n    assert n == cases()[0]\n",
    }
    done = run(files, "def cases():\n    return [1]\n")
    assert done.steps("test")
    assert done.result.status == "failed"


def test_a_doctest_cannot_be_edited_into_a_pass():
    code = 'def one():\n    """\n    >>> one()\n    1\n    """\n    return 2\n'
    files = {"one.py": code, "pytest.ini": "[pytest]\naddopts = --doctest-modules\n"}
    assert "changes nothing" in run(files, code.replace("    1\n", "    2\n")).said("edit")


def test_bad_input_names_its_cause(tmp_path):
    with pytest.raises(AgentError, match="budget of attempts must be more than 0"):
        Budget(attempts=0)
    with pytest.raises(AgentError, match="not a plain path"):
        Project.from_files({"../a.py": ""})
    with pytest.raises(AgentError, match="doesn't exist"):
        Project.from_folder(tmp_path / "absent")
    with pytest.raises(AgentError, match="no Python interpreter"):
        run(Project.from_folder(tmp_path, python=tmp_path / "python"))
    with pytest.raises(AgentError, match="20,001 characters"):
        run(FILES, task="a" * 20_001)
