"""Detects a stalled process, without mistaking a machine that was asleep or paused for one."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress

HEARTBEAT_VARIABLE = "HOTLOOP_HEARTBEAT_FD"  # a pipe to the supervisor, which never blocks
LONGEST_STEP = 2.0  # seconds between two looks. Any more is time in which nobody could run


class StallTimer:
    """Counts the seconds for which a sign of progress has stayed the same. Poll it every second."""

    def __init__(self) -> None:
        self._sign: object = object()
        self._looked = self._stalled = 0.0

    def seconds(self, sign: object) -> float:
        now = time.monotonic()
        step = min(now - self._looked, LONGEST_STEP)
        self._stalled = self._stalled + step if sign == self._sign else 0.0
        self._sign, self._looked = sign, now
        return self._stalled


def tell_supervisor(environment: Mapping[str, str] = os.environ) -> None:
    """Sends the supervisor a heartbeat. After the first, silence gets this process replaced."""
    if pipe := environment.get(HEARTBEAT_VARIABLE):
        with suppress(OSError):  # it is full, because the supervisor isn't looking
            os.write(int(pipe), b".")
