"""The loop: inspect, plan, edit, test, revise."""

from typing import NoReturn

from agent import endings, limits
from agent.edits.editor import Editor
from agent.errors import EndOfRun
from agent.journal import Journal
from agent.judge import Judge, Verdict
from agent.outcome import Outcome, Trial
from agent.task import Task
from agent.tries import Plan
from agent.workspace.project import Project
from agent.workspace.version import Version


class Loop:
    def __init__(self, task: Task, editor: Editor, judge: Judge, journal: Journal) -> None:
        self._task = task
        self._editor = editor
        self._judge = judge
        self._journal = journal
        self.best: Verdict | None = None  # at the end, the result or the best try

    def run(self, project: Project) -> NoReturn:
        """It always ends in `EndOfRun`, which a budget or a cancellation raises from any step."""
        first = self._inspect(project.version, project.notes)
        self._judge.check_runnable(first)
        first = kept = endings.starting_point(self._judge.confirmed(first), self._task)
        while True:
            verdict = self._follow(self._plan(kept), kept)
            if verdict.kind == "passes":
                raise endings.success(first, verdict.trial, self._task)
            self._journal.step("revise", "Keeping that: it gets further, and breaks nothing.")
            kept = self._inspect(verdict.trial.version)

    def _follow(self, plan: Plan, kept: Trial) -> Verdict:
        """Makes the plan's tries until one passes, or is worth keeping."""
        for attempt in plan.tries():
            if attempt.note:
                self._journal.step("revise", attempt.note)
            for version in self._editor.make(attempt, plan.disagreed):
                verdict = self._test(version, kept)
                if verdict.kind != "fails":
                    return verdict
                plan.learn(attempt, verdict.trial)
        raise EndOfRun("failed", "Nothing is left to try: the places are too long to rewrite.")

    def _inspect(self, version: Version, notes: tuple[str, ...] = ()) -> Trial:
        trial = self._judge.inspect(version)
        summary, details = f"Ran the tests: {trial.outcome}.", [*_listed(trial.outcome), *notes]
        self._journal.step("inspect", summary, details, ok=not trial.outcome.failures)
        return trial

    def _plan(self, kept: Trial) -> Plan:
        plan = Plan(kept, self._task)
        endings.check_plan(plan)
        summary = "Try these, the likeliest first." if plan.mending else "Edit these in turn."
        self._journal.step("plan", summary, (f"{place}: {place.reason}" for place in plan.places))
        return plan

    def _test(self, version: Version, kept: Trial) -> Verdict:
        verdict = self._judge.test(version, kept)
        details = _listed(verdict.trial.outcome)
        self._journal.step("test", verdict.summary, details, ok=verdict.kind == "passes")
        if verdict.beats(self.best):
            self.best = verdict
        return verdict


def _listed(outcome: Outcome) -> list[str]:
    return [str(f)[: limits.FAILURE_CHARACTERS] for f in outcome.failures[: limits.FAILURES_LISTED]]
