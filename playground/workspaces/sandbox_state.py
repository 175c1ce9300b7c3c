"""Whether this process may run code."""

import logging
import threading
import time

from django.conf import settings

from agent.sandbox import self_test
from playground import limits

log = logging.getLogger(__name__)


class SandboxState:
    """A pass is kept. A failure is tried again later, since a full disk can cause one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._problem: str | None = None
        self._due: float | None = 0

    def problem(self) -> str | None:
        """Why this process must run no code, or None when the sandbox passed its self-test."""
        with self._lock:
            if self._due is not None and time.monotonic() >= self._due:
                before, self._problem = self._problem, self_test(settings.HOTLOOP.sandbox_python)
                self._due = time.monotonic() + limits.SANDBOX_RETRY if self._problem else None
                if self._problem and self._problem != before:
                    log.warning("The agent's runs are off. %s", self._problem)
            return self._problem


sandbox_problem = SandboxState().problem
