"""A run's Celery task, and the sweep that mends what a dead worker or a lost message leaves."""

import logging
import threading
from contextlib import suppress
from typing import Any

from celery import signals
from celery.worker.state import active_requests
from django.db import DatabaseError, close_old_connections
from kombu.exceptions import OperationalError
from redis import RedisError

from playground import limits
from playground.celery import app
from playground.runs import store
from playground.runs.sandbox_state import sandbox_problem
from playground.runs.work import work_on

log = logging.getLogger(__name__)

_draining = threading.Event()  # no run begins
_shutdown = threading.Event()  # those that have begun are stopped


@app.task(name="hotloop.run", ignore_result=True)
def run_agent(run_id: str) -> None:
    """Each run sends one of these, but it takes whichever run's turn has come."""
    if not _draining.is_set() and (run := store.claim_next()):
        work_on(run, _shutdown)


def deliver(run_id: str) -> None:
    """Send the run's task. Twice does no harm, and if Redis is down the sweep sends it later."""
    with (
        suppress(OperationalError, RedisError),
        app.connection_for_write(transport_options={"max_retries": 0}) as connection,
    ):
        run_agent.apply_async([run_id], connection=connection, retry=False)


@signals.worker_init.connect
def _try_sandbox(**_: Any) -> None:
    sandbox_problem()


@signals.worker_ready.connect
def _start_sweeping(sender: Any, **_: Any) -> None:
    threading.Thread(target=_sweep, args=[sender.pool.limit], daemon=True).start()


@signals.worker_shutting_down.connect
def _stop_runs(sig: str = "", **_: Any) -> None:
    _draining.set()
    timer = threading.Timer(limits.DRAIN_SECONDS if sig == "SIGTERM" else 0, _shutdown.set)
    timer.daemon = True
    timer.start()


def _sweep(threads: int) -> None:
    while not _draining.wait(limits.RUN_SWEEP_INTERVAL):
        try:
            store.end_abandoned()
            # A run that waits while a thread is idle has lost its message, with Redis or a worker.
            for run_id in store.overdue(max(0, threads - len(active_requests))):
                deliver(run_id)
        except DatabaseError as error:
            log.warning("The sweep of runs can't use the database: %s", error)
        close_old_connections()
