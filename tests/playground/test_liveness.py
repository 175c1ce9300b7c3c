"""What counts as frozen or stuck, and what doesn't. Clocks and limits are the test's own."""

import os
import threading
import time
from types import SimpleNamespace

import pytest

from inference import heartbeat
from playground import limits
from playground.commands.processes import supervisor
from playground.databases import Outage
from playground.runs import database_monitor, frames, store, tasks
from playground.runs.database_monitor import DatabaseMonitor
from playground.runs.frames import Frame
from playground.runs.options import RunOptions
from playground.runs.work import STUCK, Recorder
from tests.playground.stack import PATIENCE

NIGHT = 8 * 3600


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, sleep=time.sleep)
    clock.monotonic = clock.time = lambda: clock.now
    for module in (heartbeat, supervisor, database_monitor):
        monkeypatch.setattr(module, "time", clock)
    return clock


def test_only_a_child_that_falls_silent_while_the_machine_is_awake_is_frozen(clock):
    child = supervisor.Liveness()
    # Not in os.environ, where the workers that other tests run in this process would find it.
    environment = {heartbeat.HEARTBEAT_VARIABLE: str(child.pipe)}

    def freezes(looks, seconds_apart=1):
        for _ in range(looks):
            clock.now += seconds_apart
            if child.is_frozen(os.getpid()):
                return True
        return False

    assert not freezes(3 * limits.SILENT_SECONDS), "it is loading"
    for _ in range(3):
        heartbeat.tell_supervisor(environment)
        assert not freezes(limits.SILENT_SECONDS - 1), "it is slow"
    heartbeat.tell_supervisor(environment)
    assert not freezes(3, NIGHT), "the machine slept"
    assert freezes(limits.SILENT_SECONDS)
    child.reset()
    assert not freezes(3 * limits.SILENT_SECONDS), "its successor is loading"
    child.close()


@pytest.mark.parametrize(("outage", "seconds"), [(Outage.LOCKED, 1), (None, NIGHT)])
def test_no_lease_lapses_until_its_worker_has_had_the_time_to_renew_it(clock, outage, seconds):
    watch = DatabaseMonitor()

    def look_until_steady():
        for _ in range(limits.DATABASE_STEADY + 1):
            assert not watch.is_steady
            clock.now += 1
            watch.note(None)
        assert watch.is_steady

    look_until_steady()
    clock.now += seconds
    if outage:
        watch.note(outage)
    look_until_steady()


@pytest.fixture
def run_id(transactional_db):
    run_id = store.create("ada", "A task", {}, RunOptions())
    assert store.claim_next()
    return run_id


def test_a_run_that_is_stuck_while_its_lease_is_renewed_is_ended(run_id, monkeypatch):
    monkeypatch.setattr(limits, "RUN_SILENCE", 0)
    monkeypatch.setattr(limits, "RUN_STOPPING", 0)
    monkeypatch.setattr(store, "record_ending", lambda *_: None)
    reported = threading.Event()
    recorder = Recorder(run_id, threading.Event(), reported.set)
    with recorder.recording():
        assert reported.wait(PATIENCE)
    assert recorder.stop.is_set()
    assert store.read(run_id, 0) == [Frame(1, STUCK)]


def test_frames_sent_ahead_are_stored_once_and_their_loss_leaves_nobody_waiting(
    run_id, monkeypatch
):
    monkeypatch.setattr(store, "record_ending", lambda *_: None)
    ahead = [Frame(1, frames.waiting("It is full", 0))]
    for _ in range(2):
        store.append_numbered(run_id, ahead)
    assert store.read(run_id, 0) == ahead
    assert store.read(run_id, 3) == []
    store.append(run_id, [store.WORKER_DIED])
    assert store.read(run_id, 3) == [Frame(4, store.WORKER_DIED)]


@pytest.fixture
def worker(monkeypatch):
    """The module of the Celery worker, with a state of its own."""
    for name in ("_draining", "_unanswered", "_not_consuming"):
        monkeypatch.setattr(tasks, name, threading.Event())
    monkeypatch.setattr(tasks, "_stuck", [])
    return tasks


def test_a_worker_with_a_stuck_run_ends_once_its_other_runs_have(worker, monkeypatch):
    active, seen = ["stuck", "busy", "busy"], []

    def sleep(seconds):
        seen.append(worker._draining.is_set())
        del active[max(1, len(active) - 1) :]

    monkeypatch.setattr(worker, "active_requests", active)
    monkeypatch.setattr(worker, "time", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(worker, "os", SimpleNamespace(_exit=lambda _: seen.append([*active])))
    worker._exit_when_idle("stuck")
    assert seen == [False, False, True, ["stuck"]]


@pytest.mark.parametrize(
    ("has_redis", "takes_tasks", "is_deaf"),
    [(True, False, True), (True, True, False), (False, False, False)],
)
def test_a_worker_that_takes_no_task_while_runs_wait_falls_silent(
    worker, monkeypatch, has_redis, takes_tasks, is_deaf
):
    monkeypatch.setattr(worker, "deliver", lambda run_id: has_redis)
    monkeypatch.setattr(store, "claim_next", lambda: None)
    for _ in range(2):
        if takes_tasks:
            worker.run_agent.run("waiting")
        worker._deliver_again(["waiting"])
    assert worker._not_consuming.is_set() == is_deaf
    worker._deliver_again([])
    assert not worker._not_consuming.is_set()
