"""Works on one run that has been claimed, and ends it."""

import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack

from django.conf import settings
from django.db import OperationalError

from agent import AgentError, ModelClient, Permissions, Project, run_agent
from agent.limits import FILES_TEST_SECONDS
from inference.client import Client
from playground.data_folder import NO_SPACE
from playground.databases import storage_failure
from playground.runs import frames, store
from playground.runs.continuing import earlier_turns
from playground.runs.frames import Body
from playground.runs.models import Run
from playground.runs.outside import with_outside_model
from playground.runs.recorder import Recorder
from playground.telemetry.recording.runs import RunWatch
from playground.telemetry.recording.writer import writer
from playground.workspaces.sandbox_state import sandbox_problem

log = logging.getLogger(__name__)

STOPPED = frames.error(
    "worker_lost", "The agent's process was stopped during this run. Start the run again."
)
CRASHED = frames.error("internal_error", "The agent failed. The server's celery.log says why.")

Outcome = tuple[Body, Mapping[str, str]]  # a run's ending, and the files that it moved


def work_on(
    run: Run, shutdown: threading.Event, on_stuck: Callable[[], None] = lambda: None
) -> None:
    log.info("Run %s began.", run)
    recorder = Recorder(run.id.hex, shutdown, on_stuck)
    queued_ms = (run.started - run.created).total_seconds() * 1000
    watch = RunWatch(writer(), run.id, run.owner, "server", queued_ms)
    try:
        with recorder.recording():
            ending, moved = _outcome(run, recorder, watch)
            if shutdown.is_set() and ending.get("status") == "cancelled":
                ending = STOPPED
            watch.finish(ending.get("status") or ending["code"], run.conversation)
            recorder.end(ending, moved)
    except Exception:
        log.exception("Run %s could not be recorded", run)
        store.append(run.id.hex, [ending := CRASHED])
    log.info("Run %s ended: %s.", run, ending.get("status") or ending["code"])


def _outcome(run: Run, recorder: Recorder, watch: RunWatch) -> Outcome:
    try:
        return _attempt(run, recorder, watch)
    except AgentError as error:
        return frames.error("run_failed", str(error)), {}
    except Exception as error:
        if isinstance(error, OperationalError) or getattr(error, "errno", None) in NO_SPACE:
            return frames.error(**storage_failure(error)), {}
        log.exception("Run %s failed", run)
        return CRASHED, {}


def _attempt(run: Run, recorder: Recorder, watch: RunWatch) -> Outcome:
    if reason := sandbox_problem():
        return frames.error("sandbox_off", f"Running code is off on this server. {reason}"), {}
    project = Project.from_files(
        run.given_files(),
        python=settings.HOTLOOP.sandbox_python,
        test_seconds=run.test_seconds or FILES_TEST_SECONDS,
        test_command=run.test_command,
    )
    with ExitStack() as held:
        client: ModelClient = (own := held.enter_context(Client(settings.HOTLOOP.redis_url)))
        if run.outside_model and (outside := settings.HOTLOOP.outside_model):
            client = held.enter_context(with_outside_model(outside, own))
        result = run_agent(
            project,
            watch.client(client),
            run.task,
            emit=watch.emit(recorder.add),
            cancel=recorder.stop,
            owner=run.owner,
            seed=run.id.time_low,  # random bits, so starting a failed run again tries other things
            permissions=Permissions(run.edit_tests, run.may_delete),
            earlier=earlier_turns(run),
        )
    return frames.ending(result), result.moved
