"""Finds and ends a run's processes. The supervisor adopts orphans, so all are its descendants."""

from __future__ import annotations

import os
import signal
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Process(NamedTuple):
    id: int
    parent: int
    group: int
    threads: int
    resident_bytes: int
    dead: bool


class ProcessTree:
    def __init__(self) -> None:
        self._unrelated: set[int] = set()  # so that each look reads only what is new or ours

    def members(self) -> list[Process]:
        ids = {int(name) for name in os.listdir("/proc") if name.isdigit()}  # noqa: PTH208
        self._unrelated &= ids
        children = defaultdict(list)
        for process in filter(None, map(_describe, ids - self._unrelated)):
            children[process.parent].append(process)
        ours = _descendants(children, [os.getpid()])
        # A process whose parent died during this look is neither: the next look places it.
        others = _descendants(children, [0, *self._unrelated])
        self._unrelated.update(process.id for process in others)
        return ours


def reap() -> tuple[dict[int, int], bool]:
    """Returns the exit status of each child that has ended, and whether any child is left."""
    statuses: dict[int, int] = {}
    try:
        while True:
            child, status = os.waitpid(-1, os.WNOHANG)
            if child == 0:
                return statuses, True
            statuses[child] = os.waitstatus_to_exitcode(status)
    except ChildProcessError:
        return statuses, False


def end_all() -> dict[int, int]:
    """Kills every descendant, waits until none is left, and returns each child's exit status."""
    statuses, any_left = reap()
    previous = None
    while any_left:
        members = ProcessTree().members()
        for member in members:
            with suppress(ProcessLookupError):
                os.kill(member.id, signal.SIGKILL)
        # The dead count against the process limit until they are reaped. So waiting for the
        # tree to stand still starves a process that flees by forking.
        ids = {member.id for member in members}
        if ids == previous and all(member.dead for member in members):
            more, any_left = reap()
            statuses.update(more)
        else:
            time.sleep(0.001)
        previous = ids
    return statuses


def _describe(process: int) -> Process | None:
    try:
        fields = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()
        parent, group, threads, pages = (int(fields[index]) for index in (1, 2, 17, 21))
    except (OSError, IndexError):
        return None
    resident = pages * os.sysconf("SC_PAGE_SIZE")
    return Process(process, parent, group, threads, resident, dead=fields[0] in b"ZX")


def _descendants(children: dict[int, list[Process]], roots: list[int]) -> list[Process]:
    """Returns the descendants of `roots`, and removes them from `children`."""
    found = []
    while roots:
        for child in children.pop(roots.pop(), ()):
            found.append(child)
            roots.append(child.id)
    return found
