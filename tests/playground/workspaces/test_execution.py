"""Running a workspace's code, and the examples as they start."""

import pytest

from playground.workspaces.examples import examples
from tests.playground.projects import BROKEN, PASSING


def test_each_run_sees_the_files_as_they_are_now(visitor):
    workspace = visitor.workspace(BROKEN)
    assert visitor.execute(workspace)[1]["counts"] == {"failed": 1}

    visitor.write(workspace, "calc.py", PASSING["calc.py"])
    assert visitor.execute(workspace)[1]["counts"] == {"passed": 1}

    visitor.call("DELETE", f"{workspace}/files", {"path": "calc.py"})
    assert visitor.execute(workspace)[1]["counts"] == {"error": 1}


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"script": "missing.py"}, "has no file"),
        ({"script": "calc.py", "arguments": "'open"}, "No closing quotation"),
        ({"script": 1}, "script:"),
    ],
)
def test_a_bad_job_is_told_why(visitor, job, words):
    assert words in visitor.execute(visitor.workspace(PASSING), **job)[1]["message"]


def test_the_agent_takes_a_workspace_with_files_that_are_not_utf8(visitor):
    workspace = visitor.workspace(PASSING | {"logo.png": b"\xff\0", "notes.txt": b"caf\xe9"})
    with visitor.socket() as client:
        ending = client.ask({"type": "run", "workspace": workspace})[-1]
    assert ending["status"] == "already_passing"


@pytest.mark.parametrize("name", examples())
def test_an_example_has_failing_tests_or_a_task(visitor, name):
    _, ending = visitor.execute(visitor.call("POST", "", {"example": name})["id"])
    assert ending["counts"].keys() <= {"passed", "failed"}
    assert ending["passed"] == bool(examples()[name].task)
