"""Runs the tests, and says what a try is worth."""

import threading
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Literal, Self

from agent import limits
from agent.budget import Ledger
from agent.checks.outcome import Outcome, Trial
from agent.checks.stable_ids import StableIds
from agent.errors import EndOfRun
from agent.events import Status
from agent.sandbox import CommandReport, Ending, Sandbox, SandboxError, TestReport
from agent.task import Task
from agent.tools.repair.missing import missing_code, missing_dependency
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
    def __init__(self, project: Project, sandbox: Sandbox, ledger: Ledger) -> None:
        self._project = project
        self.sandbox = sandbox
        self._ledger = ledger
        self._stop = ledger.cancel
        self._limit = project.test_seconds
        self._patience = self._limit  # with a few tests, of a try that may loop for ever
        self._whole_patience = self._limit
        self._ids = StableIds()
        self.flaky: set[str] = set()

    def using(self, sandbox: Sandbox, stop: threading.Event) -> Self:
        """Returns a judge for another thread, whose runs of the tests `stop` ends."""
        other = copy(self)
        other.sandbox, other._stop = sandbox, stop  # noqa: SLF001 (it is of this class)
        return other

    def inspect(self, version: Version) -> Trial:
        """Runs the whole suite, and records the lines that each test executes."""
        try:
            report = self._run(version, self._project.tests, self._limit, record_lines=True)
        except SandboxError as error:
            if not any(map(is_test, version.editable)):
                return Trial(version, Outcome())
            is_missing = error.code in ("no_pytest", "no_toolchain")
            status: Status = "missing_dependency" if is_missing else "error"
            raise EndOfRun(status, str(error)) from None
        self._learn_pace(report)
        return Trial(version, Outcome(report))

    def without_flaky(self, first: Trial) -> Trial:
        """Sets aside the tests that pass when run again, since any edit would seem to mend them."""
        report, version = first.outcome.report, first.version
        if not report or not report.failures or report.ending is not Ending.FINISHED:
            return first
        tests = [result.id for result in report.failures[: limits.FIRST_TESTS]]
        if not Outcome(self._run(version, tests, self._patience)).passed.intersection(tests):
            return first
        again = Outcome(self._run(version, self._project.tests, self._limit))
        self.flaky = {result.id for result in report.failures} & again.passed
        latest = report if again.failures else again.report  # the first has the recorded lines
        return Trial(version, Outcome(latest, frozenset(self.flaky)))

    def proven(self, mended: list[str], first: Trial, version: Version) -> list[str]:
        """Returns those of the tests that, as the user wrote them, always fail without the change
        and always pass with it. Chance must not earn an edit the credit.
        """
        tests = mended[: limits.FIRST_TESTS]
        for path in filter(is_test, version.edited):
            if path in version.sources:
                version = version.with_text(path, version.sources[path].text)
        whole = self._project.tests
        chosen = whole if any(not test or is_test_setting(test) for test in tests) else tests
        for _ in range(limits.CONFIRMATIONS if tests else 0):
            held = self._mended(chosen, first, version)
            if chosen is not whole and not held.issuperset(tests):  # it may depend on other tests
                held = self._mended(chosen := whole, first, version)
            self.flaky |= set(tests) - held
            if not (tests := [test for test in tests if test in held]):
                break
        return tests

    def _mended(self, tests: Sequence[str], first: Trial, version: Version) -> set[str]:
        """Runs the tests with the change, and without it unless they hung or couldn't be loaded."""
        mended = set(Outcome(self._run(version, tests, self._whole_patience)).mends(first.outcome))
        report = first.outcome.report
        if mended and report and report.ending is Ending.FINISHED and not report.collection_errors:
            mended -= Outcome(self._run(first.version, tests, self._whole_patience)).passed
        return mended

    def suite(self, version: Version, first: Trial) -> Trial:
        """Runs the whole suite. What failed at first is set aside."""
        if first.outcome.report is None and not any(map(is_test, version.edited)):
            return Trial(version, first.outcome)
        try:
            report = self._run(version, self._project.tests, self._whole_patience)
        except SandboxError as error:
            if first.outcome.report or error.code not in ("no_pytest", "no_toolchain"):
                raise
            return Trial(version, first.outcome)  # the first tests of a project without a runner
        return Trial(version, Outcome(report, first.outcome.with_failures_aside().set_aside))

    def command(self, command: str, version: Version) -> CommandReport:
        self._ledger.check()
        timeout = min(self._limit, self._ledger.seconds_left)
        report = self.sandbox.run_command(
            command, version.changed_bytes, timeout=timeout, stop=self._stop
        )
        self._ledger.check()
        return report

    def check_runnable(self, first: Trial, task: Task) -> None:
        """Ends the run if the tests fail for a reason that no edit could mend."""
        if (report := first.outcome.report) and task.kind == "failing_tests":
            failures = [error.failure for error in report.collection_errors]
            for raw in filter(None, [*failures, *(test.failure for test in report.failures)]):
                if cause := self._project.sandbox_cause(report, raw):
                    raise EndOfRun("error", cause)
        for failure in first.outcome.failures:
            if lack := missing_dependency(failure, first.version, task):
                raise EndOfRun(
                    "missing_dependency",
                    f"The tests need {lack}. Install it for {self._project.python}, or name "
                    f"another interpreter. The first failure: {failure}",
                )
            if not failure.test and not failure.frames:
                raise EndOfRun(
                    "error",
                    f"{self._project.runner.name} couldn't run the tests. {failure.message}",
                )
        if report and self._project.tests and not report.collected and not first.outcome.failures:
            raise EndOfRun("error", f"No test matches {', '.join(self._project.tests)}.")
        if report and report.ending is Ending.TIMED_OUT and _busy(report) > report.seconds / 2:
            raise EndOfRun(
                "error",
                f"The tests were still running after {report.seconds:.0f} s. "
                "Give them more time, or name the ones to run.",
            )

    def test(self, version: Version, kept: Trial, task: Task) -> Verdict:
        """The failing tests first, and the whole suite only if that shows a gain."""
        before = kept.outcome
        if first := self._first_tests(before):
            trial = Trial(version, Outcome(self._run(version, first, self._patience)))
            if not trial.outcome.mends(before) and not _gets_further(trial, kept, task):
                return Verdict("fails", trial, "The failing tests still fail.")
        all_fail = before.failures and not first
        timeout = self._patience if all_fail and before.report and before.report.collected else None
        report = self._run(version, self._project.tests, timeout or self._whole_patience)
        trial = Trial(version, Outcome(report, before.set_aside))
        mended, broken = trial.outcome.mends(before), trial.outcome.breaks(before)
        summary, gain = f"The whole suite: {trial.outcome}.", len(mended) - len(broken)
        if broken:
            return Verdict("fails", trial, f"{summary} It breaks or loses {_some(broken)}.", gain)
        if report.passed or (before.set_aside and not trial.outcome.failures):
            return Verdict("passes", trial, summary, gain)
        progress = mended or _gets_further(trial, kept, task)
        return Verdict("progress" if progress else "fails", trial, summary, gain)

    def _first_tests(self, before: Outcome) -> list[str]:
        """Empty when they are the whole suite, or can't be run apart from it."""
        tests = [failure.test for failure in before.failures[: limits.FIRST_TESTS]]
        alone = all(test and not is_test_setting(test) for test in tests)
        others = before.report and set(before.report.collected).difference(tests)
        return tests if alone and others else []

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
        """A test whose id differs from run to run is given the id that it first had."""
        original = self._project.version
        report = self._run_once(version, self._ids.selectors(tests), seconds, record_lines)
        if doubtful := self._ids.doubtful(report, tests):
            self._ids.learn(self._run_once(original, doubtful, self._limit, record_lines=False))
            if tests:
                report = self._run_once(version, self._ids.selectors(tests), seconds, record_lines)
        return self._ids.aligned(report)

    def _run_once(
        self, version: Version, tests: Sequence[str], seconds: float, record_lines: bool
    ) -> TestReport:
        self._check()
        self._ledger.count_test_run()
        report = self._project.runner.run(
            self.sandbox,
            version.changed_bytes,
            tests=tests or None,
            record_lines=record_lines,
            timeout=min(seconds, self._ledger.seconds_left),
            stop=self._stop,
        )
        if report.ending is not Ending.FINISHED:
            self._check()
        return report

    def _check(self) -> None:
        self._ledger.check()
        if self._stop.is_set():
            raise EndOfRun("cancelled", "The verdict on this try is no longer needed.")


def _gets_further(trial: Trial, kept: Trial, task: Task) -> bool:
    """A test that needs three new functions shows no gain until the third."""
    for was in kept.outcome.failures[:1]:
        wanted = missing_code(was, kept.version, task)
        for now in (now for now in trial.outcome.failures if wanted and now.test == was.test):
            following = missing_code(now, trial.version, task)
            own_making = now.frames and now.frames[-1].path in trial.version.edited
            if following and following != wanted:
                return following.kind != "new" or not own_making
    return False


def _busy(report: TestReport) -> float:
    """The time of the tests that came to an end."""
    return sum(result.seconds for result in report.results.values() if result.id != report.ended_in)


def _some(tests: list[str]) -> str:
    return tests[0] + (f" and {len(tests) - 1:,} more" if tests[1:] else "")
