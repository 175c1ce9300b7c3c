"""The `repair` tool, and its search loop: inspect, plan, edit, test, revise."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import count

from agent import limits
from agent.checks.outcome import SuiteOutcome, TestRun
from agent.checks.verifier import Verdict
from agent.errors import AgentError, EndOfRun
from agent.state import RunState
from agent.tools import render
from agent.tools.repair.attempts import Attempt, SearchPlan
from agent.tools.repair.editor import Editor
from agent.tools.repair.lookahead import Lookahead, SandboxPool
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
