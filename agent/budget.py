"""Defines a run's budget, and counts what the run has spent of it."""

import threading
import time
from dataclasses import dataclass, fields

from agent import limits
from agent.errors import AgentError, EndOfRun
from inference.events import Stats


@dataclass(frozen=True)
class Budget:
    attempts: int = limits.ATTEMPTS  # replies from the model, rejected ones included
    tokens: int = limits.TOKENS  # that the model writes
    seconds: float = limits.SECONDS

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            if not (value := getattr(self, name)) > 0:
                raise AgentError(f"The budget of {name} must be more than 0, and is {value}.")


class RunUsage:
    """Counts a run's replies, tokens and time, and ends the run when it may not go on."""

    def __init__(self, budget: Budget, cancel: threading.Event) -> None:
        self._budget = budget
        self.cancel = cancel
        self._began = time.monotonic()
        self._timed_tokens = 0
        self._decode_seconds = 0.0
        self.attempts = 0
        self.tokens = 0
        self.test_runs = 0
        self._counting = threading.Lock()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def seconds_left(self) -> float:
        return max(self._budget.seconds - self.seconds, limits.CANCEL_POLL)

    @property
    def tokens_left(self) -> int:
        return self._budget.tokens - self.tokens

    @property
    def tokens_per_second(self) -> float | None:
        return self._timed_tokens / self._decode_seconds if self._timed_tokens else None

    def interrupted(self) -> bool:
        """Returns whether the run was cancelled or is out of time. Any thread may call this."""
        return self.cancel.is_set() or self.seconds >= self._budget.seconds

    def check(self) -> None:
        if self.cancel.is_set():
            raise EndOfRun("cancelled", "The run was cancelled.")
        if self.interrupted():
            raise EndOfRun("failed", f"The budget of time ({self._budget.seconds:g} s) ran out.")

    def begin_attempt(self) -> None:
        self.check()
        if self.attempts >= self._budget.attempts:
            raise EndOfRun("failed", f"The budget of attempts ({self._budget.attempts}) ran out.")
        if self.tokens_left <= 0:
            raise EndOfRun("failed", f"The budget of tokens ({self._budget.tokens:,}) ran out.")
        self.attempts += 1

    def count_test_run(self) -> None:
        """Counts one run of the tests. Any thread may call this."""
        with self._counting:
            self.test_runs += 1

    def add(self, stats: Stats) -> None:
        self.tokens += stats.output_tokens
        if stats.tokens_per_second:
            self._timed_tokens += stats.output_tokens
            self._decode_seconds += stats.output_tokens / stats.tokens_per_second
