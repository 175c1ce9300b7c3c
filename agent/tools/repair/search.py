"""The `repair` tool, and its search loop: inspect, plan, edit, test, revise.

Tries are tested on other threads, so that the model can write the next ones meanwhile.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from queue import SimpleQueue

from agent import limits
from agent.checks.outcome import SuiteOutcome, TestRun
from agent.checks.verifier import Verdict, Verifier
from agent.errors import AgentError, EndOfRun
from agent.sandbox import Sandbox, SandboxError
from agent.state import RunState
from agent.task import Task
from agent.tools import render
from agent.tools.repair.attempts import Attempt, SearchPlan
from agent.tools.repair.editor import Editor
from agent.workspace.version import Version


class SearchFailed(EndOfRun):
    def __init__(self, message: str) -> None:
        super().__init__("failed", message)


def repair(state: RunState) -> str:
    """Try many small changes to the code until the failing tests pass."""
    if state.task.policy.read_only or not state.project.runner.is_pytest:
        raise AgentError("`repair` works only on a change, and with pytest. Use `edit`.")
    state.events.step("revise", "Searching for a change that makes the failing tests pass.")
    before = state.version
    try:
        search(state, limits.REPAIR_TRIES)
    except SearchFailed as failure:
        state.best = None
        if state.version is before:
            raise AgentError(str(failure)) from None
    return render.after_change(state, before, "")


def search(state: RunState, tries: int | None = None) -> None:
    """Edits the current version until its tests pass, keeping each change that gets further."""
    with closing(SandboxPool(state.verifier)) as pool:
        _Search(state, pool, iter(range(tries)) if tries else count()).run()


class SandboxPool:
    """Tests several tries at once, where the machine has the cores.

    The pool starts with the verifier's own sandbox. `close` ends the sandboxes that `grow` added.
    """

    def __init__(self, verifier: Verifier) -> None:
        self._verifier = verifier
        self._added: list[Sandbox] = []
        self._idle: SimpleQueue[Sandbox] = SimpleQueue()
        self._idle.put(verifier.sandbox)
        by_cores = len(os.sched_getaffinity(0)) // limits.CORES_PER_SANDBOX
        by_size = limits.POOL_BYTES // max(verifier.sandbox.project_bytes, 1)
        self.size = max(1, min(limits.POOL_SANDBOXES, by_cores, by_size))
        self._threads = ThreadPoolExecutor(self.size)

    def grow(self) -> None:
        """Starts the other sandboxes in the background. Each takes tries once it is ready."""
        while len(self._added) < self.size - 1:
            self._added.append(sandbox := self._verifier.sandbox.duplicate())
            self._threads.submit(self._start, sandbox)

    def submit(
        self, version: Version, kept: TestRun, task: Task, stop: threading.Event
    ) -> Future[Verdict]:
        def test() -> Verdict:
            sandbox = self._idle.get()
            try:
                return self._verifier.using(sandbox, stop).test(version, kept, task)
            finally:
                self._idle.put(sandbox)

        return self._threads.submit(test)

    def close(self) -> None:
        for sandbox in self._added:
            self._threads.submit(sandbox.close)
        self._threads.shutdown()

    def _start(self, sandbox: Sandbox) -> None:
        with suppress(SandboxError):  # the search only goes slower without it
            sandbox.start()
            self._idle.put(sandbox)


@dataclass(frozen=True)
class _Pending:
    attempt: Attempt
    version: Version
    verdict: Future[Verdict]


class Lookahead:
    """Gives verdicts in the order of the tries, so the same try wins as with one at a time.

    Most searches end early, and a reply that is written in vain can cost more than a test. So the
    model waits for each verdict until a few tries have failed, and for good if it is the slower.
    """

    def __init__(self, state: RunState, pool: SandboxPool, kept: TestRun) -> None:
        self._state, self._pool, self._kept = state, pool, kept
        self._pending: deque[_Pending] = deque()
        self._stop = threading.Event()
        self._began, self._first_reply = time.monotonic(), state.usage.attempts
        self._failures, self._waited = 0, 0.0
        self._window = 0  # tries that may be without a verdict while the model writes

    def test(self, attempt: Attempt, version: Version) -> None:
        verdict = self._pool.submit(version, self._kept, self._state.task, self._stop)
        self._pending.append(_Pending(attempt, version, verdict))
        self._state.events.reserve_step()

    def winner(
        self, on_verdict: Callable[[Attempt, Verdict], None], *, wait_for_all: bool
    ) -> Verdict | None:
        """Reports the verdicts that are ready or overdue, up to the first that is worth keeping."""
        window = 0 if wait_for_all else self._window
        while self._pending and (len(self._pending) > window or self._pending[0].verdict.done()):
            verdict = self._wait(self._pending[0].verdict)
            attempt, won = self._pending.popleft().attempt, verdict.kind != "fails"
            details, ok = verdict.tested.outcome.listed(), verdict.kind == "passes"
            self._state.events.fill_step("test", verdict.summary, details, ok=ok, last=won)
            on_verdict(attempt, verdict)
            if won:
                return verdict
            self._failures += 1
            self._widen_if_it_pays()
        return None

    def abandon(self) -> list[Version]:
        """Stops the tests of the tries that have no verdict, and returns those tries' versions."""
        self._stop.set()
        self._state.events.drop_reserved()
        return [pending.version for pending in self._pending]

    def _wait(self, verdict: Future[Verdict]) -> Verdict:
        began = time.monotonic()
        while not wait([verdict], limits.CANCEL_POLL).done:
            self._state.usage.check()
        self._waited += time.monotonic() - began
        return verdict.result()

    def _widen_if_it_pays(self) -> None:
        if self._window or self._failures < limits.FAILURES_BEFORE_LOOKAHEAD:
            return
        writing = time.monotonic() - self._began - self._waited
        replies = self._state.usage.attempts - self._first_reply
        if writing / replies < self._waited / self._failures:
            self._window = 2 * self._pool.size
            self._pool.grow()


class _Search:
    def __init__(self, state: RunState, pool: SandboxPool, tries: Iterator[int]) -> None:
        self._state, self._pool, self._tries = state, pool, tries
        self._editor = Editor(state.model, state.task, state.events)
        self._best: Verdict | None = None
        failing = {failure.test for failure in state.baseline.outcome.failures}
        self._set_aside = state.baseline.outcome.set_aside | (failing - {*state.target_tests})

    def run(self) -> None:
        state = self._state
        kept = (
            self._with_targets_only(state.baseline)
            if state.version is state.baseline.version
            else self._inspect()
        )
        while kept.outcome.failures:
            verdict = self._follow(self._plan(kept), kept)
            state.change(verdict.tested.version)
            if verdict.kind == "passes":
                aside = state.baseline.outcome.with_failures_aside().set_aside
                outcome = SuiteOutcome(verdict.tested.outcome.report, aside)
                state.remember(TestRun(state.version, outcome))
                return
            state.best = verdict.tested
            state.events.step("revise", "Keeping that: it gets further, and breaks nothing.")
            kept = self._inspect()
        if state.version is state.baseline.version:
            raise SearchFailed("No test that the task is about fails.")

    def _follow(self, plan: SearchPlan, kept: TestRun) -> Verdict:
        """Makes the plan's tries until one passes, or is worth keeping."""
        ahead, record = Lookahead(self._state, self._pool, kept), partial(self._record, plan)
        versions = self._versions(plan)
        try:
            while True:
                try:
                    attempt, version = next(versions)
                except EndOfRun:  # a try that was written before that may still win
                    self._state.usage.check()
                    if verdict := ahead.winner(record, wait_for_all=True):
                        return verdict
                    raise
                if version:
                    ahead.test(attempt, version)
                must_know = version is not None and attempt.may_be_repaired
                if verdict := ahead.winner(record, wait_for_all=must_know):
                    return verdict
        finally:
            self._editor.forget(ahead.abandon())

    def _versions(self, plan: SearchPlan) -> Iterator[tuple[Attempt, Version | None]]:
        """Yields each version to test, and None when a try has no more."""
        for attempt, _ in zip(plan.tries(), self._tries, strict=False):
            if attempt.note:
                self._state.events.step("revise", attempt.note)
            for version in self._editor.make(attempt, plan.disagreed):
                yield attempt, version
            yield attempt, None
        raise SearchFailed("Nothing is left to try, and the tests still fail.")

    def _record(self, plan: SearchPlan, attempt: Attempt, verdict: Verdict) -> None:
        if verdict.beats(self._best):
            self._best, self._state.best = verdict, verdict.tested
        if verdict.kind == "fails":
            plan.learn(attempt, verdict.tested)

    def _inspect(self) -> TestRun:
        tested = self._with_targets_only(self._state.verifier.inspect(self._state.version))
        summary, outcome = f"Ran the tests: {tested.outcome}.", tested.outcome
        self._state.events.step("inspect", summary, outcome.listed(), ok=not outcome.failures)
        return tested

    def _with_targets_only(self, tested: TestRun) -> TestRun:
        return TestRun(tested.version, SuiteOutcome(tested.outcome.report, self._set_aside))

    def _plan(self, kept: TestRun) -> SearchPlan:
        plan = SearchPlan(kept, self._state.task)
        if not plan.locations:
            advice = "Name the file or the function in the task."
            raise SearchFailed(f"The failures point to no code that may be edited. {advice}")
        details = (f"{location}: {location.reason}" for location in plan.locations)
        self._state.events.step("plan", "Try these, the likeliest first.", details)
        return plan
