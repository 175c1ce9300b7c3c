"""The primed process. It loads pytest once, forks for each run, and watches that run to its end.

It runs none of the project's code and holds no secret, so a fork of it is safe to hand over.
"""

from __future__ import annotations

import os
import select
import signal
import socket
import time
from contextlib import ExitStack, suppress
from typing import Any

from . import broker, child, family, folder, walls, wire
from .priming import prime
from .setup import Setup
from .watchdog import Watchdog

DISK_WATCH_SHARE = 0.2  # of the time, at most: a large project takes long to add up


def serve() -> None:
    """Talks to the owner on standard input, and cleans up when that closes."""
    owner = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.umask(0o022)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # an owner that ignores it would hide exits
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    fields, (snapshot,) = wire.receive(owner)
    setup = Setup(**fields)
    try:
        with suppress(EOFError, ConnectionError):
            _serve(owner, setup, folder.Scratch(setup, snapshot))
    except OSError as error:
        wire.send(owner, {"error": str(error)})
    finally:
        family.end_all()
        if not setup.namespaces:
            folder.remove(setup.scratch)
    os._exit(0)  # a plugin may have left a thread or an exit handler


def _serve(owner: socket.socket, setup: Setup, scratch: folder.Scratch) -> None:
    shared_user = walls.around_supervisor(setup)
    scratch.restore(with_project=False)
    prime(setup)
    scratch.restore()
    watchdog = Watchdog(setup)
    wire.send(owner, {"ready": True})
    while True:
        job, descriptors = wire.receive(owner)
        scratch.apply({path: text.encode("latin-1") for path, text in job["changes"].items()})
        wire.send(owner, _run(setup, shared_user, job, descriptors, watchdog, owner))
        scratch.restore()  # while the owner is busy with the answer


def _run(
    setup: Setup,
    shared_user: bool,
    job: dict[str, Any],
    descriptors: list[int],
    watchdog: Watchdog,
    owner: socket.socket,
) -> dict[str, Any]:
    leash, output, results = descriptors
    with ExitStack() as stack:
        for descriptor in descriptors:
            stack.callback(os.close, descriptor)
        ours, theirs = socket.socketpair()
        with ours, theirs:
            first = os.fork()
            if first == 0:
                child.become_run(setup, shared_user, job, theirs, output, results)
            theirs.close()
            walled, listeners = wire.receive(ours)
        exited = os.pidfd_open(first)
        for descriptor in (exited, *listeners):
            stack.callback(os.close, descriptor)
        if "error" in walled:
            raise OSError(walled["error"])
        watch = Watch(setup, watchdog, first, exited, listeners)
        ending = watch.until_over(job["seconds"], stoppers=(leash, owner.fileno()))
        if ending == "timed_out" and job["kind"] == "tests":
            os.kill(first, child.LAST_WORDS_SIGNAL)
            select.select([exited], [], [], setup.last_words)
        statuses = {**family.end_all(), **watch.statuses}
    return {"status": statuses[first], "ending": ending or watchdog.over_on_disk(running=False)}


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
        self.statuses: dict[int, int] = {}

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
        ended, _ = family.reap()  # orphans, which would count as processes for ever
        if self._first in ended:
            self.statuses = ended
        self._next_look = time.monotonic() + self._setup.watch_interval
        return ending
