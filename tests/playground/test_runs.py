"""The agent's runs on the websocket: starting, following and cancelling them."""

import re
import uuid

import pytest
from celery import Celery
from django.core.management import call_command

from playground import limits
from playground.accounts.visitors import COOKIE
from playground.celery import celery_settings
from playground.data_folder import DataFolder
from playground.errors import RefusalError
from playground.runs import store
from playground.runs.options import RunOptions
from tests.playground.projects import BROKEN, PASSING, STUCK, adds, follow, git_apply, run_on, write
from tests.playground.stack import ROOT, wait_for

CANCEL = {"type": "cancel"}


@pytest.fixture(scope="module")
def mended(stack):
    """The frames of a run in which the real model mended a bug."""
    with stack.client() as client:
        return client.ask(run_on(BROKEN))


def as_guest(stack, digit):
    return stack.client(additional_headers={"Cookie": f"{COOKIE}={digit * 64}"})


def test_a_run_ends_with_a_diff_that_mends_the_bug(mended, tmp_path):
    done = mended[-1]
    assert (done["type"], done["finish_reason"], done["status"]) == ("done", "stop", "passed")
    git_apply(write(tmp_path, BROKEN), done["diff"])
    assert done["files"] == {"calc.py": (tmp_path / "calc.py").read_text()}
    assert adds(tmp_path)


def test_its_steps_and_tokens_come_between(mended):
    queued, *between, done = mended
    steps = [frame for frame in between if frame["type"] == "step"]
    deltas = [frame for frame in between if frame["type"] == "delta"]

    assert queued["type"] == "queued"
    assert len(steps) + len(deltas) == len(between)
    assert [step["phase"] for step in steps[:3]] == ["inspect", "plan", "edit"]
    assert (steps[-1]["phase"], steps[-1]["ok"]) == ("test", True)
    assert done["stats"]["output_tokens"] == sum(step["tokens"] for step in steps)
    assert 0 < sum(delta["tokens"] for delta in deltas) <= done["stats"]["output_tokens"]
    assert done["stats"]["attempts"] == deltas[-1]["attempt"]


def test_the_manual_names_every_field(mended):
    manual = (ROOT / "docs" / "websocket.md").read_text().split("\n## Runs")[1].split("\n## ")[0]
    fields = {name for frame in (*mended, mended[-1]["stats"]) for name in frame} - {"seq", "id"}
    assert {name for name in fields if f"`{name}`" not in manual} == set()


def test_an_ended_run_is_replayed_from_any_point(mended, api):
    run_id = mended[0]["run"]
    assert api.ask(follow(run_id)) == mended
    for after in (-1, 0, len(mended) - 2):
        api.send(follow(run_id, after), id="asked")
        assert api.finish("asked", mended[: after + 1]) == mended


def test_following_past_the_end_is_refused_and_not_left_waiting(mended, api):
    [error] = api.ask(follow(mended[0]["run"], after=mended[-1]["seq"]))
    assert error["code"] == "invalid_request"
    assert f"less than {mended[-1]['seq']}" in error["message"]


def test_a_run_continues_from_the_change_of_ones_own_ended_run(mended, stack, api):
    again = {"type": "run", "continues": mended[0]["run"]}
    queued, *_, done = api.ask(again)
    assert done["status"] == "already_passing"
    query = "SELECT conversation FROM telemetry_runrecord WHERE run_id = ?"
    [record] = wait_for(lambda: stack.query(query, queued["run"]), "the run's record")
    assert uuid.UUID(str(record["conversation"])).hex == mended[0]["run"]
    with as_guest(stack, "b") as stranger:
        assert stranger.ask(again)[0]["code"] == "no_such_run"


def test_tests_that_pass_already_need_no_model(api):
    done = api.ask(run_on(PASSING))[-1]
    assert (done["status"], done["diff"], done["stats"]["attempts"]) == ("already_passing", "", 0)


def test_a_test_that_hangs_is_stopped_after_the_time_that_the_run_gave_it(api):
    api.send(run_on(STUCK), id="asked", test_seconds=1)
    so_far = [api.next("asked"), api.next("asked")]
    api.send(CANCEL, id="asked")
    api.finish("asked", so_far)
    assert (so_far[1]["phase"], so_far[1]["ok"]) == ("inspect", False)
    assert re.search(r"\b[12] s", so_far[1]["details"][0])  # doubled before Python 3.12


def test_a_run_outlives_its_socket(stack, api):
    with stack.client() as leaver:
        leaver.send(
            run_on({"test_wait.py": STUCK["test_wait.py"].replace("3600", "1")}), id="asked"
        )
        queued = leaver.next("asked")
    api.send(follow(queued["run"], after=0), id="asked")
    assert api.finish("asked", [queued])[-1]["status"] == "already_passing"


def test_a_follower_can_cancel_and_everyone_sees_the_same(stack, api):
    run_id = stack.start_stuck_run(api, "mine")["run"]
    with stack.client() as other:
        [error] = other.ask(follow(run_id, after=7))
        assert "at most 0" in error["message"]
        [error] = other.ask({"type": "run", "continues": run_id})
        assert "has not ended" in error["message"]
        other.send(follow(run_id, after=0), id="mine")
        other.send(CANCEL, id="mine")
        done = other.next("mine")
    assert (done["finish_reason"], done["status"]) == ("cancelled", "cancelled")
    assert api.next("mine") == done
    api.assert_works_and_is_quiet()


def test_another_owners_run_is_like_none_at_all(stack):
    with as_guest(stack, "a") as owner, as_guest(stack, "b") as stranger:
        run_id = stack.start_stuck_run(owner, 1)["run"]
        stranger.send(follow(run_id), id="asked")
        stranger.send(CANCEL, id="asked")
        [error] = stranger.finish("asked")

        assert error["code"] == "no_such_run"
        assert stranger.ask(follow(uuid.uuid4().hex)) == stranger.ask(follow("\0?")) == [error]
        assert stack.stored_run(run_id)["cancel_asked"] == 0
        owner.send(CANCEL, id=1)
        assert owner.next(1)["status"] == "cancelled"


def test_a_run_that_is_delivered_again_runs_once(stack, api):
    """As the broker does with a task that outlasts its visibility time-out."""
    folder = DataFolder(stack.data)

    def deliver(run_id):
        with Celery(set_as_current=False) as app:
            app.conf.update(celery_settings(folder.redis_url))
            task = app.send_task("hotloop.run", [run_id])
        wait_for(lambda: f"{task.id}] succeeded" in folder.log("celery").read_text(), "the task")

    queued = stack.start_stuck_run(api, "asked")
    deliver(queued["run"])  # a second start would be stuck as well, and never succeed
    api.send(CANCEL, id="asked")
    frames = api.finish("asked", [queued])
    deliver(queued["run"])
    assert api.ask(follow(queued["run"])) == frames


def test_runs_queue_up_to_a_limit_and_each_can_be_cancelled(stack, api):
    running = range(limits.RUNS_AT_ONCE)
    waiting = range(limits.RUNS_AT_ONCE, limits.UNFINISHED_RUNS)
    for frame_id in running:
        stack.start_stuck_run(api, frame_id)
    for position, frame_id in enumerate(waiting):
        api.send(run_on(STUCK), id=frame_id)
        assert api.next(frame_id)["position"] == position

    [error] = api.ask(run_on(STUCK))
    assert error["code"] == "too_many_runs"
    assert str(limits.UNFINISHED_RUNS) in error["message"]
    api.assert_works_and_is_quiet()

    for frame_id in (*waiting, *running):
        api.send(CANCEL, id=frame_id)
        assert api.next(frame_id)["status"] == "cancelled"


def test_a_cancel_right_behind_its_run_is_not_lost(api):
    for frame_id in range(5):
        api.send(run_on(STUCK), id=frame_id)
        api.send(CANCEL, id=frame_id)
    assert {api.finish(frame_id)[-1]["status"] for frame_id in range(5)} == {"cancelled"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"workspace": "w"}, "files or a workspace"),
        ({"files": [{"path": "a.py"}]}, "files must be an object."),
        ({"files": {"a.py": 1}}, "a.py must be a string."),
        ({"files": {}}, "neither a task nor files"),
        ({"files": {"a.py": "\ud83d"}}, "half of a surrogate pair"),
        ({"files": {"\ud83d": ""}}, "path"),
        ({"files": {"a": "", "a/b.py": ""}}, "lies inside 'a', which is a file"),
        ({"files": {"é" * 128: ""}}, f"more than {limits.NAME_BYTES} bytes"),
        ({"files": {"folder/" * 200 + "a": ""}}, f"the limit is {limits.PATH_BYTES:,}"),
        ({"files": {"a/" * 64 + "a": ""}}, f"the limit is {limits.PATH_PARTS}"),
        ({"files": dict.fromkeys(map(str, range(limits.RUN_FILES + 1)), "")}, "10,001 files"),
        ({"task": "x" * 20_001}, "the limit is 20,000"),
        ({"task": "a\0"}, "NUL"),
        ({"test_seconds": 301}, "test_seconds must be at most 300."),
        ({"test_command": "a\0"}, "test_command has a NUL"),
        ({"test_command": "a" * 4097}, "test_command has 4,097 characters"),
        ({"may_delete": 1}, "may_delete must be"),
        ({"model_url": "http://127.0.0.1/v1"}, "model_url is not a known field."),
        ({"max_tokens": 5}, "max_tokens is not a known field."),
        *(
            ({"files": {path: ""}}, "is not a plain relative path")
            for path in ("", ".", "../a.py", "/a.py", "a//b", "a/", "a\\b", ".git/config", "a\n")
        ),
    ],
)
def test_a_bad_run_is_refused_with_its_cause(api, fields, message):
    [error] = api.ask(run_on(PASSING), **fields)
    assert error["code"] == "invalid_request"
    assert message in error["message"]


@pytest.mark.django_db
def test_every_change_to_a_model_has_its_migration():
    call_command("makemigrations", "--check", "--dry-run")


@pytest.mark.django_db
def test_the_next_run_is_that_of_the_owner_with_the_fewest_running(monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_RUNS", 4)
    for owner in ("ada", "ada", "ada", "bob"):
        store.create(owner, "A task", {}, RunOptions())
    with pytest.raises(RefusalError, match="4 runs are waiting"):
        store.create("eve", "A task", {}, RunOptions())
    assert [store.claim_next().owner for _ in range(4)] == ["ada", "bob", "ada", "ada"]
    assert store.claim_next() is None
