"""Waits on one run: for its end, its deadline, a stop, the broker's questions and its limits."""

from __future__ import annotations

import os
import select
import stat
import time
from contextlib import suppress
from pathlib import Path

from . import broker, process_tree
from .folder import BLOCK, used_bytes
from .process_tree import Process, ProcessTree
from .setup import Setup

DISK_WATCH_SHARE = 0.2  # of the time, at most: a large project takes long to add up


class Watchdog:
    """Adds up what a run uses, since the kernel's limits hold for one process or file."""

    def __init__(self, setup: Setup) -> None:
        """Measures the scratch folder, so that what it holds now doesn't count against a run."""
        self._setup = setup
        self._tree = ProcessTree()
        self._disk_allowed = self._named_bytes() + setup.disk_bytes

    def over_in_processes(self, first: int) -> str | None:
        """Returns the ending for a run over its limit on processes, memory or output, if it is."""
        members = self._tree.members()
        if sum(member.threads for member in members) > self._setup.processes:
            return "too_many_processes"
        # Resident sizes are cheap to read, but count a page once for each process that has it.
        limit = self._setup.memory_bytes
        if sum(m.resident_bytes for m in members) > limit and sum(map(_share, members)) > limit:
            return "out_of_memory"
        if _captured_bytes(first) > self._setup.output_bytes:
            return "too_much_output"
        return None

    def over_on_disk(self, *, running: bool) -> str | None:
        used = self._named_bytes()
        if running:
            used += self._nameless_bytes()
        return "out_of_disk" if used > self._disk_allowed else None

    def _named_bytes(self) -> float:
        if not self._setup.namespaces:
            return used_bytes(self._setup.scratch)
        tmpfs = os.statvfs(self._setup.scratch)
        if tmpfs.f_bfree == 0:
            return float("inf")
        contents = (tmpfs.f_blocks - tmpfs.f_bfree) * tmpfs.f_frsize
        return contents + (tmpfs.f_files - tmpfs.f_ffree) * BLOCK

    def _nameless_bytes(self) -> int:
        """Returns the size of open files that are in no folder and not counted by the tmpfs."""
        counted = Path(self._setup.scratch).stat().st_dev if self._setup.namespaces else None
        sizes = {}
        for member in self._tree.members():
            with suppress(OSError), os.scandir(f"/proc/{member.id}/fd") as descriptors:
                for descriptor in descriptors:
                    with suppress(OSError):
                        file = descriptor.stat()
                        if file.st_nlink == 0 and file.st_dev != counted:
                            sizes[file.st_dev, file.st_ino] = file.st_blocks * 512
        return sum(sizes.values())


def _share(member: Process) -> int:
    """Returns a process's share of memory, leaving out libraries, which the kernel can drop."""
    try:
        lines = Path(f"/proc/{member.id}/smaps_rollup").read_text().splitlines()
    except PermissionError:
        return member.resident_bytes
    except OSError:
        return 0
    kinds = ("Pss_Anon:", "Pss_Shmem:", "SwapPss:")
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(kinds))


def _captured_bytes(process: int) -> int:
    """Returns the size of the unnamed files in which pytest holds a test's output until it ends."""
    size = 0
    for descriptor in (1, 2):
        with suppress(OSError):
            file = Path(f"/proc/{process}/fd/{descriptor}").stat()
            size += file.st_size if stat.S_ISREG(file.st_mode) and file.st_nlink == 0 else 0
    return size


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
