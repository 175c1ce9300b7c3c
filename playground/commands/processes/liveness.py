"""Finds out whether a child process that still exists has frozen."""

import os
import time
from contextlib import suppress

import psutil

from inference.heartbeat import StallTimer
from playground import limits

PIPE_BYTES = 1 << 20  # more than a pipe holds


class Liveness:
    """Watches one child and its successors, which inherit `pipe` and may send heartbeats on it."""

    def __init__(self) -> None:
        self._reading, self.pipe = os.pipe()
        os.set_blocking(self._reading, False)
        os.set_blocking(self.pipe, False)
        self._due = 0.0
        self.reset()

    def reset(self) -> None:
        """Forgets the last process, which has ended."""
        self._read_heartbeats()
        self._heartbeats = 0
        self._stopped, self._silent = StallTimer(), StallTimer()

    def is_frozen(self, process_id: int) -> bool:
        """Returns whether the process has been stopped, or silent, for too long.

        Silence counts only after a first heartbeat, so a start may take as long as it needs.
        """
        if time.monotonic() < self._due:
            return False
        self._due = time.monotonic() + limits.LIVENESS_INTERVAL
        self._heartbeats += self._read_heartbeats()
        stopped = _is_stopped(process_id)
        stopped_for = self._stopped.seconds((stopped, self._heartbeats))
        silent_for = self._silent.seconds(self._heartbeats)
        return (stopped and stopped_for >= limits.STOPPED_SECONDS) or (
            self._heartbeats > 0 and silent_for >= limits.SILENT_SECONDS
        )

    def close(self) -> None:
        os.close(self._reading)
        os.close(self.pipe)

    def _read_heartbeats(self) -> int:
        with suppress(BlockingIOError):
            return len(os.read(self._reading, PIPE_BYTES))
        return 0


def _is_stopped(process_id: int) -> bool:
    with suppress(psutil.Error):
        return bool(psutil.Process(process_id).status() == psutil.STATUS_STOPPED)
    return False
