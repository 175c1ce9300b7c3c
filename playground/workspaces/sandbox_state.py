"""Tells whether this process may run code, by the sandbox's self-test."""

import logging
import threading
import time

from django.conf import settings

from agent.sandbox import self_test
from playground import limits

log = logging.getLogger(__name__)


class SandboxState:
    """Caches a passed self-test. A failed one is tried again, since a full disk can cause it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._problem: str | None = None
        self._due: float | None = 0

    def problem(self) -> str | None:
        """Returns why this process must run no code, or None if the self-test passed."""
        with self._lock:
            if self._due is not None and time.monotonic() >= self._due:
                before, self._problem = self._problem, self_test(settings.HOTLOOP.sandbox_python)
                self._due = time.monotonic() + limits.SANDBOX_RETRY if self._problem else None
                if self._problem and self._problem != before:
                    log.warning("The agent's runs are off. %s", self._problem)
            return self._problem


sandbox_problem = SandboxState().problem
