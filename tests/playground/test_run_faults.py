"""A run ends exactly once, and can be replayed, whatever fails around it."""

import signal
import sqlite3
from contextlib import closing, contextmanager, nullcontext

import psutil
import pytest

from playground.data_folder import DataFolder
from tests.playground.databases import ON_POSTGRESQL, sqlite_only
from tests.playground.projects import BROKEN, PASSING, follow, run_on, write
from tests.playground.stack import NO_LANDLOCK, PATIENCE, hotloop, is_alive, wait_for


@contextmanager
def locked(stack):
    with closing(sqlite3.connect(DataFolder(stack.data).database, timeout=PATIENCE)) as database:
        database.execute("BEGIN IMMEDIATE")
        yield database
        database.commit()


def freeze(stack, process):
    """Stops the process at a moment when it doesn't have SQLite's lock."""
    with nullcontext() if ON_POSTGRESQL else locked(stack):
        process.suspend()
        wait_for(lambda: process.status() == psutil.STATUS_STOPPED, "it to stop")


def wait_for_health(stack, status):
    wait_for(lambda: stack.get("/health").json()["status"] == status, status)


@sqlite_only
def test_a_locked_database_is_named_and_the_run_goes_on_afterwards(victim):
    log = DataFolder(victim.data).log("celery")
    with victim.client() as client, victim.client() as back:
        frames = [victim.start_stuck_run(client, "asked")]
        with locked(victim) as database:
            frames.append(client.next("asked"))
            back.send(follow(frames[0]["run"], after=1), id="asked")  # as after a lost connection
            wait_for_health(victim, "database_locked")
            assert victim.get("/health").status == 200  # completions go on
            wait_for(lambda: "has locked the" in log.read_text(), "the sweep to know")
            database.execute("UPDATE runs_run SET alive_until = '2000-01-01'")  # as if for long
        frames.append(client.next("asked"))
        assert back.next("asked") == frames[-1]
        client.send({"type": "cancel", "id": "asked"})
        frames = client.finish("asked", frames)
        assert client.ask(follow(frames[0]["run"])) == frames
    assert [(step["phase"], step["ok"]) for step in frames[1:3]] == [
        ("wait", False),
        ("wait", True),
    ]
    assert "locked the server's database" in frames[1]["summary"]
    assert frames[-1]["status"] == "cancelled"
    wait_for_health(victim, "ok")


def test_runs_survive_the_loss_of_redis(victim):
    with victim.client() as client:
        ended = client.ask(run_on(PASSING))
        running = victim.start_stuck_run(client, "running")
        celery = victim.child("celery")
        freeze(victim, celery)  # so that the next run's message is still in Redis when that dies
        try:
            client.send(run_on(PASSING), id="waiting")
            waiting = client.next("waiting")
            victim.child("-server").kill()
            client.send(run_on(PASSING), id="meanwhile")
            meanwhile = client.next("meanwhile")
        finally:
            celery.resume()

        assert client.finish("waiting", [waiting])[-1]["status"] == "already_passing"
        assert client.finish("meanwhile", [meanwhile])[-1]["status"] == "already_passing"
        assert client.ask(follow(ended[0]["run"])) == ended
        client.send({"type": "cancel", "id": "running"})
        assert client.finish("running", [running])[-1]["status"] == "cancelled"


def drain(stack, celery):
    celery.terminate()


def freeze_until_health_tells(stack, celery):
    stack.process.send_signal(signal.SIGSTOP)  # so that nothing is replaced until we have looked
    try:
        freeze(stack, celery)
        wait_for_health(stack, "runs_stalled")
        assert stack.get("/health").status == 503
    finally:
        stack.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    ("end", "cause"), [(drain, "was stopped"), (freeze_until_health_tells, "died or froze")]
)
def test_a_run_whose_celery_worker_ends_says_so(victim, end, cause):
    with victim.client() as client:
        queued = victim.start_stuck_run(client, "asked")
        celery = victim.child("celery")
        sandbox = wait_for(lambda: celery.children(recursive=True), "the sandbox")

        end(victim, celery)

        frames = client.finish("asked", [queued])
        assert frames[-1]["code"] == "worker_lost"
        assert cause in frames[-1]["message"]
        wait_for(lambda: not any(map(is_alive, sandbox)), "the sandbox to end")
        assert client.ask(follow(queued["run"])) == frames
        assert client.ask(run_on(PASSING))[-1]["status"] == "already_passing"
    assert not is_alive(celery)
    wait_for_health(victim, "ok")


def test_without_a_sandbox_doctor_and_fix_give_the_reason(tmp_path):
    doctor = hotloop("doctor", "--only=runs", "--data-dir", tmp_path, wrapper=NO_LANDLOCK)
    [line] = [line for line in doctor.stdout.splitlines() if line.startswith("fix")]
    assert "needs Landlock" in line

    fix = hotloop("fix", write(tmp_path / "project", BROKEN), wrapper=NO_LANDLOCK)
    assert (fix.returncode, fix.stdout) == (1, "")
    assert "needs Landlock" in fix.stderr
    assert "Traceback" not in fix.stderr
