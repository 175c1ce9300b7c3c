"""Runs the project's tests on a version, and says whether that version is an improvement."""

import threading
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Literal, Self

from agent import limits
from agent.budget import RunUsage
from agent.checks.missing import missing_code, missing_dependency
from agent.checks.outcome import StableIds, SuiteOutcome, TestRun
from agent.errors import EndOfRun
from agent.events import Status
from agent.sandbox import CommandReport, Ending, Sandbox, SandboxError, TestReport
from agent.task import Task
from agent.workspace.project import Project
from agent.workspace.version import Version, is_test, is_test_setting


@dataclass(frozen=True)
class Verdict:
    kind: Literal["passes", "progress", "fails"]
    tested: TestRun
    summary: str
    gain: int = 0  # tests fixed, less tests broken

    def beats(self, other: "Verdict | None") -> bool:
        """Returns whether this verdict is the better. A kept change beats all tries before it."""
        # No failed try beats a kept change.
        if self.kind != "fails" or other is None:
            return True
        return other.kind == "fails" and self.gain > other.gain


class Verifier:
    def __init__(self, project: Project, sandbox: Sandbox, usage: RunUsage) -> None:
        self._project = project
        self.sandbox = sandbox
        self._usage = usage
        self._stop = usage.cancel
        self._limit = project.test_seconds
        self._subset_timeout = self._limit  # for a few tests, since a try may loop for ever
        self._suite_timeout = self._limit
        self._ids = StableIds()
        self.flaky: set[str] = set()

    def using(self, sandbox: Sandbox, stop: threading.Event) -> Self:
        """Returns a verifier for another thread, whose runs of the tests `stop` ends."""
        other = copy(self)
        other.sandbox, other._stop = sandbox, stop  # noqa: SLF001 (it is of this class)
        return other

    def inspect(self, version: Version) -> TestRun:
        """Runs the whole suite, and records the lines that each test executes."""
        try:
            report = self._run(version, self._project.tests, self._limit, record_lines=True)
        except SandboxError as error:
            if not any(map(is_test, version.editable)):
                return TestRun(version, SuiteOutcome())
            is_missing = error.code in ("no_pytest", "no_toolchain")
            status: Status = "missing_dependency" if is_missing else "error"
            raise EndOfRun(status, str(error)) from None
        self._set_timeouts(report)
        return TestRun(version, SuiteOutcome(report))

    def without_flaky(self, baseline: TestRun) -> TestRun:
        """Sets aside the tests that pass when run again, since any edit would seem to fix them."""
        report, version = baseline.outcome.report, baseline.version
        if not report or not report.failures or report.ending is not Ending.FINISHED:
            return baseline
        tests = [result.id for result in report.failures[: limits.FIRST_TESTS]]
        if SuiteOutcome(self._run(version, tests, self._subset_timeout)).passed.isdisjoint(tests):
            return baseline
        again = SuiteOutcome(self._run(version, self._project.tests, self._limit))
        self.flaky = {result.id for result in report.failures} & again.passed
        latest = report if again.failures else again.report  # the first has the recorded lines
        return TestRun(version, SuiteOutcome(latest, frozenset(self.flaky)))

    def proven(self, fixed: list[str], baseline: TestRun, version: Version) -> list[str]:
        """Returns the `fixed` tests that always fail without the change and always pass with it.

        They run repeatedly, as the user wrote them, so that chance can't earn an edit the credit.
        """
        tests = fixed[: limits.FIRST_TESTS]
        for path in filter(is_test, version.edited):
            if path in version.sources:
                version = version.with_text(path, version.sources[path].text)
        whole = self._project.tests
        chosen = whole if any(not test or is_test_setting(test) for test in tests) else tests
        for _ in range(limits.CONFIRMATIONS if tests else 0):
            held = self._fixed(chosen, baseline, version)
            if chosen is not whole and not held.issuperset(tests):  # it may depend on other tests
                held = self._fixed(chosen := whole, baseline, version)
            self.flaky |= set(tests) - held
            if not (tests := [test for test in tests if test in held]):
                break
        return tests

    def _fixed(self, tests: Sequence[str], baseline: TestRun, version: Version) -> set[str]:
        """Runs the tests with the change, and without it unless they hung or couldn't be loaded."""
        after = SuiteOutcome(self._run(version, tests, self._suite_timeout))
        fixed, report = set(after.fixes(baseline.outcome)), baseline.outcome.report
        if fixed and report and report.ending is Ending.FINISHED and not report.collection_errors:
            fixed -= SuiteOutcome(self._run(baseline.version, tests, self._suite_timeout)).passed
        return fixed

    def suite(self, version: Version, baseline: TestRun) -> TestRun:
        """Runs the whole suite, and sets aside the tests that failed in the baseline."""
        if baseline.outcome.report is None and not any(map(is_test, version.edited)):
            return TestRun(version, baseline.outcome)
        try:
            report = self._run(version, self._project.tests, self._suite_timeout)
        except SandboxError as error:
            if baseline.outcome.report or error.code not in ("no_pytest", "no_toolchain"):
                raise
            return TestRun(version, baseline.outcome)  # the first tests, and there is no runner
        set_aside = baseline.outcome.with_failures_aside().set_aside
        return TestRun(version, SuiteOutcome(report, set_aside))

    def command(self, command: str, version: Version) -> CommandReport:
        self._usage.check()
        timeout = min(self._limit, self._usage.seconds_left)
        report = self.sandbox.run_command(
            command, version.changed_bytes, timeout=timeout, stop=self._stop
        )
        self._usage.check()
        return report

    def check_runnable(self, baseline: TestRun, task: Task) -> None:
        """Ends the run if the tests fail for a reason that no edit could fix."""
        if (report := baseline.outcome.report) and task.kind == "failing_tests":
            failures = [error.failure for error in report.collection_errors]
            for raw in filter(None, [*failures, *(test.failure for test in report.failures)]):
                if cause := self._project.sandbox_cause(report, raw):
                    raise EndOfRun("error", cause)
        for failure in baseline.outcome.failures:
            if lack := missing_dependency(failure, baseline.version, task):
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
        chosen = self._project.tests
        if report and chosen and not report.collected and not baseline.outcome.failures:
            raise EndOfRun("error", f"No test matches {', '.join(chosen)}.")
        if report and report.ending is Ending.TIMED_OUT and _busy(report) > report.seconds / 2:
            raise EndOfRun(
                "error",
                f"The tests were still running after {report.seconds:.0f} s. "
                "Give them more time, or name the ones to run.",
            )

    def test(self, version: Version, kept: TestRun, task: Task) -> Verdict:
        """Returns the verdict on a try. The whole suite runs only if the failing tests improve."""
        before = kept.outcome
        if subset := self._first_tests(before):
            report = self._run(version, subset, self._subset_timeout)
            tested = TestRun(version, SuiteOutcome(report))
            if not tested.outcome.fixes(before) and not _gets_further(tested, kept, task):
                return Verdict("fails", tested, "The failing tests still fail.")
        all_fail = before.failures and not subset and before.report and before.report.collected
        timeout = self._subset_timeout if all_fail else self._suite_timeout
        report = self._run(version, self._project.tests, timeout)
        tested = TestRun(version, SuiteOutcome(report, before.set_aside))
        fixed, broken = tested.outcome.fixes(before), tested.outcome.breaks(before)
        summary, gain = f"The whole suite: {tested.outcome}.", len(fixed) - len(broken)
        if broken:
            return Verdict("fails", tested, f"{summary} It breaks or loses {_some(broken)}.", gain)
        if report.passed or (before.set_aside and not tested.outcome.failures):
            return Verdict("passes", tested, summary, gain)
        progress = fixed or _gets_further(tested, kept, task)
        return Verdict("progress" if progress else "fails", tested, summary, gain)

    def _first_tests(self, before: SuiteOutcome) -> list[str]:
        """Returns the failing tests, or none if they are the whole suite or can't run alone."""
        tests = [failure.test for failure in before.failures[: limits.FIRST_TESTS]]
        alone = all(test and not is_test_setting(test) for test in tests)
        others = before.report and set(before.report.collected).difference(tests)
        return tests if alone and others else []

    def _set_timeouts(self, report: TestReport) -> None:
        hung = report.ending is not Ending.FINISHED
        usual = _busy(report) + limits.GRACE_SECONDS if hung else report.seconds
        self._subset_timeout = min(limits.SLOWDOWN * usual + limits.GRACE_SECONDS, self._limit)
        seen_all = not hung and not report.collection_errors
        longer = min(limits.SLOWDOWN * self._subset_timeout, self._limit)
        self._suite_timeout = longer if seen_all else self._limit

    def _run(
        self, version: Version, tests: Sequence[str], seconds: float, *, record_lines: bool = False
    ) -> TestReport:
        """Runs tests. A test whose id differs from run to run gets the id that it first had."""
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
        self._usage.count_test_run()
        report = self._project.runner.run(
            self.sandbox,
            version.changed_bytes,
            tests=tests or None,
            record_lines=record_lines,
            timeout=min(seconds, self._usage.seconds_left),
            stop=self._stop,
        )
        if report.ending is not Ending.FINISHED:
            self._check()
        return report

    def _check(self) -> None:
        self._usage.check()
        if self._stop.is_set():
            raise EndOfRun("cancelled", "The verdict on this try is no longer needed.")


def _gets_further(tested: TestRun, kept: TestRun, task: Task) -> bool:
    """Returns whether the first failing test has gone on to the next missing definition."""
    # A test that needs three new functions shows no other gain until the third.
    for was in kept.outcome.failures[:1]:
        wanted = missing_code(was, kept.version, task)
        for now in (now for now in tested.outcome.failures if wanted and now.test == was.test):
            following = missing_code(now, tested.version, task)
            own_making = now.frames and now.frames[-1].path in tested.version.edited
            if following and following != wanted:
                return following.kind != "new" or not own_making
    return False


def _busy(report: TestReport) -> float:
    """Returns the seconds taken by the tests that finished."""
    return sum(result.seconds for result in report.results.values() if result.id != report.ended_in)


def _some(tests: list[str]) -> str:
    return tests[0] + (f" and {len(tests) - 1:,} more" if tests[1:] else "")
