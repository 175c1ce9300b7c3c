"""The loop: inspect, plan, edit, test, revise."""

from typing import NoReturn

from agent import limits
from agent.edits.editor import Editor
from agent.errors import EndOfRun
from agent.journal import Journal
from agent.judge import Judge, Verdict
from agent.outcome import Outcome, Trial
from agent.places.named import off_limits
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
        first = kept = self._inspect(project.version, project.notes)
        self._check_there_is_work(first)
        while True:
            verdict = self._follow(self._plan(kept), kept)
            if verdict.kind == "passes":
                raise self._success(first.outcome, verdict.trial.outcome)
            self._journal.step(
                "revise", "Keeping this change: it gets further, and breaks nothing."
            )
            kept = self._inspect(verdict.trial.version)

    def _follow(self, plan: Plan, kept: Trial) -> Verdict:
        """Makes the plan's tries until one passes, or is worth keeping."""
        for attempt in plan.tries():
            if attempt.note:
                self._journal.step("revise", attempt.note)
            for version in self._editor.make(attempt):
                verdict = self._test(version, kept)
                if verdict.kind != "fails":
                    return verdict
                plan.learn(attempt, verdict.trial)
        raise EndOfRun("failed", "Nothing is left to try: the places are too long to rewrite.")

    def _inspect(self, version: Version, notes: tuple[str, ...] = ()) -> Trial:
        trial = self._judge.inspect(version)
        details = [*_listed(trial.outcome), *notes]
        summary = f"Ran the tests: {trial.outcome}."
        self._journal.step("inspect", summary, details, ok=not trial.outcome.failures)
        return trial

    def _check_there_is_work(self, first: Trial) -> None:
        self._judge.check_runnable(first)
        if first.outcome.failures:
            return
        if self._task.only_asks_for_a_pass and first.outcome.passed:
            raise EndOfRun("already_passing", f"The tests already pass ({first.outcome}).")
        if self._task.only_asks_for_a_pass:
            raise EndOfRun("no_tests", "No test ran. Add tests, or say what to do as a task.")
        if path := off_limits(first.version, self._task):
            raise EndOfRun(
                "failed",
                f"The agent doesn't edit {path}. It leaves alone the files that set up the tests, "
                "and those that are ignored, linked, binary or large.",
            )

    def _plan(self, kept: Trial) -> Plan:
        plan = Plan(kept, self._task)
        if not plan.places:
            clues = (
                "the failures nor the task" if plan.mending else "the task's words nor its paths"
            )
            raise EndOfRun(
                "failed",
                f"Neither {clues} point to code that may be edited. "
                "Name the file or the function in the task.",
            )
        summary = (
            "Try these places, the likeliest first." if plan.mending else "Edit these in turn."
        )
        self._journal.step("plan", summary, (f"{place}: {place.reason}" for place in plan.places))
        return plan

    def _test(self, version: Version, kept: Trial) -> Verdict:
        verdict = self._judge.test(version, kept)
        details = _listed(verdict.trial.outcome)
        self._journal.step("test", verdict.summary, details, ok=verdict.kind == "passes")
        best = self.best
        if (
            verdict.kind != "fails"
            or not best
            or (best.kind == "fails" and verdict.gain > best.gain)
        ):
            self.best = verdict
        return verdict

    def _success(self, before: Outcome, after: Outcome) -> EndOfRun:
        undone = ", ".join(map(str, self._editor.undone))
        caveat = f" The model gave no usable edit for {undone}." if undone else ""
        if not after.passed:
            return EndOfRun("unverified", f"There are no tests, so this is unverified.{caveat}")
        if not before.failures and before.passed == after.passed:
            caveat = f" They did before too, so they only show that nothing broke.{caveat}"
        return EndOfRun("passed", f"The tests pass ({after}).{caveat}")


def _listed(outcome: Outcome) -> list[str]:
    return [str(f)[: limits.FAILURE_CHARACTERS] for f in outcome.failures[: limits.FAILURES_LISTED]]
