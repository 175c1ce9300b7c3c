"""The search's loop: inspect, plan, edit, test, revise."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import count

from agent.checks.judge import Verdict
from agent.checks.outcome import Outcome, Trial
from agent.checks.pool import SandboxPool
from agent.errors import EndOfRun
from agent.tools.repair.editor import Editor
from agent.tools.repair.lookahead import Lookahead
from agent.tools.repair.tries import Plan, Try
from agent.tools.work import Work
from agent.workspace.version import Version


class SearchFailed(EndOfRun):
    def __init__(self, message: str) -> None:
        super().__init__("failed", message)


def search(work: Work, tries: int | None = None) -> None:
    """Changes the run's version until its tests pass, keeping each change that gets further."""
    with closing(SandboxPool(work.judge)) as pool:
        _Search(work, pool, iter(range(tries)) if tries else count()).run()


class _Search:
    def __init__(self, work: Work, pool: SandboxPool, tries: Iterator[int]) -> None:
        self._work, self._pool, self._tries = work, pool, tries
        self._editor = Editor(work.model, work.task, work.journal)
        self._best: Verdict | None = None
        failing = {failure.test for failure in work.first.outcome.failures}
        self._set_aside = work.first.outcome.set_aside | (failing - {*work.concerned})

    def run(self) -> None:
        work = self._work
        kept = (
            self._as_sought(work.first) if work.version is work.first.version else self._inspect()
        )
        while kept.outcome.failures:
            verdict = self._follow(self._plan(kept), kept)
            work.change(verdict.trial.version)
            if verdict.kind == "passes":
                aside = work.first.outcome.with_failures_aside().set_aside
                work.remember(Trial(work.version, Outcome(verdict.trial.outcome.report, aside)))
                return
            work.best = verdict.trial
            work.journal.step("revise", "Keeping that: it gets further, and breaks nothing.")
            kept = self._inspect()
        if work.version is work.first.version:
            raise SearchFailed("No test that the task is about fails.")

    def _follow(self, plan: Plan, kept: Trial) -> Verdict:
        """Makes the plan's tries until one passes, or is worth keeping."""
        ahead, record = Lookahead(self._work, self._pool, kept), partial(self._record, plan)
        versions = self._versions(plan)
        try:
            while True:
                try:
                    attempt, version = next(versions)
                except EndOfRun:  # a try that was written before that may still win
                    self._work.ledger.check()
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

    def _versions(self, plan: Plan) -> Iterator[tuple[Try, Version | None]]:
        """Yields each version to test, and None when a try has no more."""
        for attempt, _ in zip(plan.tries(), self._tries, strict=False):
            if attempt.note:
                self._work.journal.step("revise", attempt.note)
            for version in self._editor.make(attempt, plan.disagreed):
                yield attempt, version
            yield attempt, None
        raise SearchFailed("Nothing is left to try, and the tests still fail.")

    def _record(self, plan: Plan, attempt: Try, verdict: Verdict) -> None:
        if verdict.beats(self._best):
            self._best, self._work.best = verdict, verdict.trial
        if verdict.kind == "fails":
            plan.learn(attempt, verdict.trial)

    def _inspect(self) -> Trial:
        trial = self._as_sought(self._work.judge.inspect(self._work.version))
        summary, outcome = f"Ran the tests: {trial.outcome}.", trial.outcome
        self._work.journal.step("inspect", summary, outcome.listed(), ok=not outcome.failures)
        return trial

    def _as_sought(self, trial: Trial) -> Trial:
        return Trial(trial.version, Outcome(trial.outcome.report, self._set_aside))

    def _plan(self, kept: Trial) -> Plan:
        plan = Plan(kept, self._work.task)
        if not plan.places:
            advice = "Name the file or the function in the task."
            raise SearchFailed(f"The failures point to no code that may be edited. {advice}")
        details = (f"{place}: {place.reason}" for place in plan.places)
        self._work.journal.step("plan", "Try these, the likeliest first.", details)
        return plan
