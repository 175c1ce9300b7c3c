"""Runs the tests, and says what a try is worth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from agent import limits
from agent.budget import Ledger
from agent.errors import EndOfRun
from agent.events import Status
from agent.outcome import Outcome, Trial
from agent.places.missing import missing_code, missing_dependency
from agent.sandbox import Ending, Sandbox, SandboxError, TestReport
from agent.task import Task
from agent.workspace.project import Project
from agent.workspace.version import Version, is_test, is_test_setting


@dataclass(frozen=True)
class Verdict:
    kind: Literal["passes", "progress", "fails"]
    trial: Trial
    summary: str
    gain: int = 0  # tests mended, less tests broken

    def beats(self, other: "Verdict | None") -> bool:
        """A change that was kept beats all before it, and no failed try beats that."""
        if self.kind != "fails" or other is None:
            return True
        return other.kind == "fails" and self.gain > other.gain


class Judge:
    def __init__(self, project: Project, sandbox: Sandbox, task: Task, ledger: Ledger) -> None:
        self._project = project
        self._sandbox = sandbox
        self._task = task
        self._ledger = ledger
        self._limit = project.test_seconds
        self._patience = self._limit  # with a few tests, of a try that may loop for ever
        self._whole_patience = self._limit

    def inspect(self, version: Version) -> Trial:
        """Runs the whole suite, and records the lines that each test executes."""
        try:
            report = self._run(version, self._project.tests, self._limit, record_lines=True)
        except SandboxError as error:
            if not any(is_test(path) and path.endswith(".py") for path in version.editable):
                return Trial(version, Outcome())
            status: Status = "missing_dependency" if error.code == "no_pytest" else "error"
            raise EndOfRun(status, str(error)) from None
        self._learn_pace(report)
        return Trial(version, Outcome(report))

    def confirmed(self, first: Trial) -> Trial:
        """A test may fail by chance, or under line recording. Any edit would seem to mend it."""
        report, version = first.outcome.report, first.version
        if not report or not report.failures or report.ending is not Ending.FINISHED:
            return first
        tests = [result.id for result in report.failures[: limits.FIRST_TESTS]]
        if report.collection_errors or not self._run(version, tests, self._patience).passed:
            return first
        again = self._run(version, self._project.tests, self._limit)
        return Trial(version, Outcome(again)) if again.passed else first

    def check_runnable(self, first: Trial) -> None:
        """Ends the run if the tests fail for a reason that no edit could mend."""
        for failure in first.outcome.failures:
            if lack := missing_dependency(failure, first.version, self._task):
                raise EndOfRun(
                    "missing_dependency",
                    f"The tests need {lack}. Install it for {self._project.python}, or name "
                    f"another interpreter. The first failure: {failure}",
                )
            if not failure.test and not failure.frames:
                raise EndOfRun("error", f"pytest couldn't run the tests. {failure.message}")
        report = first.outcome.report
        if report and self._project.tests and not report.collected and not first.outcome.failures:
            raise EndOfRun("error", f"No test matches {', '.join(self._project.tests)}.")
        if report and report.ending is Ending.TIMED_OUT and _busy(report) > report.seconds / 2:
            raise EndOfRun(
                "error",
                f"The tests were still running after {report.seconds:.0f} s. "
                "Give them more time, or name the ones to run.",
            )

    def test(self, version: Version, kept: Trial) -> Verdict:
        """The failing tests first, and the whole suite only if that shows a gain."""
        before = kept.outcome
        if before.report is None and not any(map(is_test, version.edited)):
            return Verdict("passes", Trial(version, before), "There are no tests.")
        if first := self._first_tests(before):
            trial = Trial(version, Outcome(self._run(version, first, self._patience)))
            if not trial.outcome.mends(before) and not self._gets_further(trial, kept):
                return Verdict("fails", trial, "The failing tests still fail.")
        all_fail = before.failures and not first
        timeout = self._patience if all_fail and before.report and before.report.collected else None
        report = self._run(version, self._project.tests, timeout or self._whole_patience)
        trial = Trial(version, Outcome(report, before.set_aside))
        mended, broken = trial.outcome.mends(before), trial.outcome.breaks(before)
        summary, gain = f"The whole suite: {trial.outcome}.", len(mended) - len(broken)
        if broken:
            return Verdict("fails", trial, f"{summary} It breaks or loses {_some(broken)}.", gain)
        nothing_to_pass = before.set_aside or not (before.failures or before.passed)
        if report.passed or (nothing_to_pass and not trial.outcome.failures):
            return Verdict("passes", trial, summary, gain)
        progress = mended or self._gets_further(trial, kept)
        return Verdict("progress" if progress else "fails", trial, summary, gain)

    def _first_tests(self, before: Outcome) -> list[str]:
        """Empty when they are the whole suite, or can't be run apart from it."""
        tests = [failure.test for failure in before.failures[: limits.FIRST_TESTS]]
        alone = all(test and not is_test_setting(test) for test in tests)
        others = before.report and set(before.report.collected).difference(tests)
        return tests if alone and others else []

    def _gets_further(self, trial: Trial, kept: Trial) -> bool:
        """A test that needs three new functions shows no gain until the third."""
        for was in kept.outcome.failures[:1]:
            wanted = missing_code(was, kept.version, self._task)
            for now in (now for now in trial.outcome.failures if wanted and now.test == was.test):
                following = missing_code(now, trial.version, self._task)
                own_making = now.frames and now.frames[-1].path in trial.version.edited
                if following and following != wanted:
                    return following.kind != "new" or not own_making
        return False

    def _learn_pace(self, report: TestReport) -> None:
        hung = report.ending is not Ending.FINISHED
        usual = _busy(report) + limits.GRACE_SECONDS if hung else report.seconds
        self._patience = min(limits.SLOWDOWN * usual + limits.GRACE_SECONDS, self._limit)
        seen_all = not hung and not report.collection_errors
        longer = min(limits.SLOWDOWN * self._patience, self._limit)
        self._whole_patience = longer if seen_all else self._limit

    def _run(
        self, version: Version, tests: Sequence[str], seconds: float, *, record_lines: bool = False
    ) -> TestReport:
        self._ledger.check()
        self._ledger.test_runs += 1
        report = self._sandbox.run_tests(
            {path: data for path, data in version.changed_bytes.items() if data is not None},
            tests=tests or None,
            record_lines=record_lines,
            timeout=min(seconds, self._ledger.seconds_left),
            stop=self._ledger.cancel,
        )
        if report.ending is not Ending.FINISHED:
            self._ledger.check()
        return report


def _busy(report: TestReport) -> float:
    """The time of the tests that came to an end."""
    return sum(result.seconds for result in report.results.values() if result.id != report.ended_in)


def _some(tests: list[str]) -> str:
    return tests[0] + (f" and {len(tests) - 1:,} more" if tests[1:] else "")
