"""Lets the model write the next tries while earlier ones are being tested."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass

from agent import limits
from agent.checks.judge import Verdict
from agent.checks.outcome import Trial
from agent.checks.pool import SandboxPool
from agent.tools.repair.tries import Try
from agent.tools.work import Work
from agent.workspace.version import Version


@dataclass(frozen=True)
class _Pending:
    attempt: Try
    version: Version
    verdict: Future[Verdict]


class Lookahead:
    """Gives verdicts in the order of the tries, so the same try wins as with one at a time.

    Most searches end early, and a reply that is written in vain can cost more than a test. So the
    model waits for each verdict until a few tries have failed, and for good if it is the slower.
    """

    def __init__(self, work: Work, pool: SandboxPool, kept: Trial) -> None:
        self._work, self._pool, self._kept = work, pool, kept
        self._pending: deque[_Pending] = deque()
        self._stop = threading.Event()
        self._began, self._first_reply = time.monotonic(), work.ledger.attempts
        self._failures, self._waited = 0, 0.0
        self._window = 0  # tries that may be without a verdict while the model writes

    def test(self, attempt: Try, version: Version) -> None:
        verdict = self._pool.submit(version, self._kept, self._work.task, self._stop)
        self._pending.append(_Pending(attempt, version, verdict))
        self._work.journal.reserve_step()

    def winner(
        self, on_verdict: Callable[[Try, Verdict], None], *, wait_for_all: bool
    ) -> Verdict | None:
        """Reports the verdicts that are ready or overdue, up to the first that is worth keeping."""
        window = 0 if wait_for_all else self._window
        while self._pending and (len(self._pending) > window or self._pending[0].verdict.done()):
            verdict = self._wait(self._pending[0].verdict)
            attempt, won = self._pending.popleft().attempt, verdict.kind != "fails"
            details, ok = verdict.trial.outcome.listed(), verdict.kind == "passes"
            self._work.journal.fill_step("test", verdict.summary, details, ok=ok, last=won)
            on_verdict(attempt, verdict)
            if won:
                return verdict
            self._failures += 1
            self._widen_if_it_pays()
        return None

    def abandon(self) -> list[Version]:
        """Stops the tests of the tries that have no verdict, and returns those tries' versions."""
        self._stop.set()
        self._work.journal.drop_reserved()
        return [pending.version for pending in self._pending]

    def _wait(self, verdict: Future[Verdict]) -> Verdict:
        began = time.monotonic()
        while not wait([verdict], limits.CANCEL_POLL).done:
            self._work.ledger.check()
        self._waited += time.monotonic() - began
        return verdict.result()

    def _widen_if_it_pays(self) -> None:
        if self._window or self._failures < limits.FAILURES_BEFORE_LOOKAHEAD:
            return
        writing = time.monotonic() - self._began - self._waited
        replies = self._work.ledger.attempts - self._first_reply
        if writing / replies < self._waited / self._failures:
            self._window = 2 * self._pool.size
            self._pool.grow()
