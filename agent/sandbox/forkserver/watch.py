"""Waits on one run: for its end, its deadline, a stop, the broker's questions and the watchdog."""

from __future__ import annotations

import select
import time

from . import broker, process_tree
from .setup import Setup
from .watchdog import Watchdog

DISK_WATCH_SHARE = 0.2  # of the time, at most: a large project takes long to add up


class Watch:
    def __init__(
        self, setup: Setup, watchdog: Watchdog, first: int, exited: int, listeners: list[int]
    ) -> None:
        self._setup = setup
        self._watchdog = watchdog
        self._first = first
        self._exited = exited
        self._listeners = listeners
        self._next_look = self._next_disk_look = time.monotonic() + setup.watch_interval
        self.statuses: dict[int, int] = {}  # set if a look happened to reap the first process

    def until_over(self, seconds: float, stoppers: tuple[int, ...]) -> str | None:
        """Returns why the run must be cut short, or None if its first process ended by itself."""
        deadline = time.monotonic() + seconds
        poller = select.poll()
        for descriptor in (self._exited, *stoppers, *self._listeners):
            poller.register(descriptor, select.POLLIN)
        while True:
            wait = max(0, min(deadline, self._next_look) - time.monotonic())
            ready = dict(poller.poll(wait * 1000))
            if self._exited in ready:
                return None
            if any(stopper in ready for stopper in stoppers):
                return "stopped"
            for listener in self._listeners:
                if ready.get(listener, 0) & select.POLLIN:
                    broker.answer(listener, self._setup.scratch)
            ending = self._look() if time.monotonic() >= self._next_look else None
            if ending or self.statuses:
                return ending
            if time.monotonic() >= deadline:
                return "timed_out"

    def _look(self) -> str | None:
        ending = self._watchdog.over_in_processes(self._first)
        started = time.monotonic()
        if not ending and started >= self._next_disk_look:
            ending = self._watchdog.over_on_disk(running=True)
            self._next_disk_look = started + (time.monotonic() - started) / DISK_WATCH_SHARE
        ended, _ = process_tree.reap()  # orphans, which would count as processes for ever
        if self._first in ended:
            self.statuses = ended
        self._next_look = time.monotonic() + self._setup.watch_interval
        return ending
