"""Stores a run's events on a thread of its own, so that the loop never waits for a disk."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from django.db import connection

from agent.events import Event
from playground import limits
from playground.runs import frames, store


class Recorder:
    """It also renews the run's lease, and sets `stop` once the run should end early."""

    def __init__(self, run_id: str, shutdown: threading.Event) -> None:
        self._run_id = run_id
        self._shutdown = shutdown
        self._events: deque[Event] = deque()
        self._finished = threading.Event()
        self.stop = threading.Event()

    def add(self, event: Event) -> None:
        self._events.append(event)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """After the block every event is stored, or what kept it from that is raised."""
        with ThreadPoolExecutor(1) as thread:
            work = thread.submit(self._record)
            try:
                yield
            finally:
                self._finished.set()
        work.result()

    def _record(self) -> None:
        try:
            self._flush_and_watch()
            self._flush()
        finally:
            self.stop.set()  # a run that can't be stored must not go on
            connection.close()

    def _flush_and_watch(self) -> None:
        # The wall clock, like the lease's: it goes on while a laptop sleeps.
        looked = renewed = time.time()
        while not self._finished.wait(limits.RUN_FLUSH_INTERVAL):
            now = time.time()
            if abs(now - renewed) >= limits.RUN_RENEW_INTERVAL:
                renewed = now
                store.renew(self._run_id)
            if abs(now - looked) >= limits.RUN_CANCEL_INTERVAL:
                looked = now
                if self._shutdown.is_set() or not store.is_wanted(self._run_id):
                    self.stop.set()
            self._flush()

    def _flush(self) -> None:
        if events := [self._events.popleft() for _ in range(len(self._events))]:
            store.append(self._run_id, list(frames.progress(events)))
