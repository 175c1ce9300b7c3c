"""Decisions on a workspace's runs, going back, and what a follow-up is told of both."""

import pytest

from agent import Result
from playground.errors import WorkspaceError
from playground.runs import frames, store
from playground.runs.changes import changes_of, decide, go_back
from playground.runs.continuing import earlier_turns
from playground.runs.models import Run
from playground.runs.options import RunOptions
from playground.workspaces import store as workspaces

pytestmark = pytest.mark.django_db

BASE = b"a = 1\r\nkeep\r\nb = 1\r\n\r\nc = 1\r\n"
CHANGED = {"a.py": BASE.decode().replace("1", "2")}


@pytest.fixture
def workspace():
    return workspaces.create("ada", "One", [workspaces.NewFile("a.py", BASE)])


def turn(workspace, task, earlier=None, *, ends=True):
    options = RunOptions(continues=earlier and earlier.id.hex)
    run_id = store.create("ada", task, workspace.contents(), options, workspace)
    store.claim_next()
    if ends:
        store.append(run_id, [frames.ending(Result("passed", "Done.", "the diff", CHANGED))])
    return Run.objects.get(id=run_id)


def test_hunks_are_parted_by_code_and_not_by_blank_lines(workspace):
    [change] = changes_of(turn(workspace, "One"))
    assert change.keys == ["0", "2"]
    assert change.text_with(["2"]) == "a = 1\nkeep\nb = 2\n\nc = 2\n"


def test_a_follow_up_is_told_what_the_files_have(workspace):
    first = turn(workspace, "One")

    def told(text):
        workspaces.restore(workspace, {"a.py": text})
        [earlier] = earlier_turns(turn(workspace, "Two", first))
        return earlier

    assert (told(BASE).status, told(BASE).diff) == ("unwritten", "the diff")
    decide(first, "a.py", None, "rejected")
    assert told(BASE).status == "declined"

    decide(first, "a.py", ["0"], "accepted")
    partly = told(BASE.replace(b"a = 1", b"a = 2"))
    assert partly.message.startswith("The user rejected writing `b = 2` in a.py.")
    assert partly.diff.count("\n+") == len(["+++", "+a = 2"])
    assert "After that" not in partly.message
    retyped = told(b"a = 3\n")
    assert retyped.message.endswith("After that, the user changed a.py.")
    assert retyped.diff == ""


def test_an_accepted_hunk_is_rejected_only_by_undoing_it(workspace):
    run = turn(workspace, "One")
    decide(run, "a.py", ["0"], "accepted")
    decide(run, "a.py", None, "rejected")
    assert run.decisions == {"a.py": {"0": "accepted", "2": "rejected"}}
    with pytest.raises(WorkspaceError, match="has just accepted"):
        go_back(run, discard_edits=False)
    with pytest.raises(WorkspaceError, match="has no part '1'"):
        decide(run, "a.py", ["1"], "accepted")
    decide(run, "a.py", ["0"], "undone")
    assert run.decisions == {"a.py": "rejected"}


def test_discarding_puts_back_the_files_and_the_decisions_of_that_moment(workspace):
    first = turn(workspace, "One")
    second = turn(workspace, "Two", first)
    decide(first, "a.py", None, "accepted")  # after the second began
    workspaces.restore(workspace, {"a.py": CHANGED["a.py"].encode(), "mine.bin": b"\xff\0"})
    third = turn(workspace, "Three", second, ends=False)
    with pytest.raises(WorkspaceError, match="Stop it"):
        go_back(second, discard_edits=True)
    store.append(third.id.hex, [store.WORKER_DIED])

    go_back(second, discard_edits=True)

    assert workspace.contents() == {"a.py": BASE}
    [earlier] = earlier_turns(turn(workspace, "Four", third))
    assert (earlier.task, earlier.status) == ("One", "unwritten")
    with pytest.raises(WorkspaceError, match="taken back"):
        decide(second, "a.py", None, "accepted")
