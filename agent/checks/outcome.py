"""Interprets a run of the tests: what fails, which lines are suspect, and what got better."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from agent import limits, sandbox
from agent.sandbox import TestReport
from agent.workspace.version import Version, is_test_setting

_PASSES = (sandbox.Outcome.PASSED, sandbox.Outcome.XPASSED)
_EXCUSED = (sandbox.Outcome.SKIPPED, sandbox.Outcome.XFAILED)


@dataclass(frozen=True)
class Failure:
    test: str  # pytest's id of the test, or the path of a file that couldn't be imported
    message: str
    frames: tuple[sandbox.Frame, ...] = ()
    missing_module: str | None = None

    @property
    def path(self) -> str:
        return self.test.partition("::")[0]

    def __str__(self) -> str:
        headline = self.message.partition("\n")[0]
        return f"{self.test}: {headline}" if self.test else headline


@dataclass(frozen=True)
class SuiteOutcome:
    report: sandbox.TestReport | None = None  # None when the project has no tests to run
    set_aside: frozenset[str] = frozenset()  # tests that failed at first, and aren't the task's

    @cached_property
    def failures(self) -> tuple[Failure, ...]:
        if (report := self.report) is None:
            return ()
        found = [(error.path, error.failure) for error in report.collection_errors]
        found += [(result.id, result.failure) for result in report.failures if result.failure]
        found = [(test, failure) for test, failure in found if test not in self.set_aside]
        if not found and report.ending is not sandbox.Ending.FINISHED:
            return (Failure("", report.reason),)
        return tuple(Failure(test, f.message, f.frames, f.missing_module) for test, f in found)

    @cached_property
    def passed(self) -> frozenset[str]:
        return self.tests(*_PASSES)

    @cached_property
    def suspicion(self) -> dict[str, dict[int, float]]:
        """Each line's Ochiai score, by path: 1 if all failing tests run it and no passing one."""
        results = list(self.report.results.values()) if self.report else []
        failing = [result for result in results if result.failure]
        runs: dict[str, Counter[int]] = defaultdict(Counter)
        for result in failing:
            for path, lines in result.lines.items():
                runs[path].update(lines)
        scores = {}
        for path, bad in runs.items():
            good = Counter[int]()
            for result in (result for result in results if result.outcome in _PASSES):
                good.update(bad.keys() & result.lines.get(path, ()))
            scores[path] = {n: bad[n] / math.sqrt(len(failing) * (bad[n] + good[n])) for n in bad}
        return scores

    def fixes(self, earlier: "SuiteOutcome") -> list[str]:
        """Returns the tests that failed and now pass, and the files whose tests can now run."""
        failing = {failure.test for failure in self.failures}
        ran = self.passed | failing.difference(self.unimportable)
        return [
            test
            for test in (failure.test for failure in earlier.failures)
            if test in self.passed
            or (test in earlier.unimportable and test not in failing and _any_within(ran, test))
        ]

    def breaks(self, earlier: "SuiteOutcome") -> list[str]:
        """Returns the tests that passed and no longer do, or that were silenced or went missing."""
        failing = {failure.test for failure in self.failures}
        unsettled = self.tests(sandbox.Outcome.NOT_RUN) | failing
        lost = earlier.passed - self.passed
        for test in {failure.test for failure in earlier.failures if failure.test} - unsettled:
            if not _any_within(self.passed | unsettled, test):
                lost |= {test}
        unseen = earlier.tests(sandbox.Outcome.NOT_RUN, *_EXCUSED)
        return sorted(lost | (unseen - self.tests(*sandbox.Outcome)))

    def with_failures_aside(self) -> "SuiteOutcome":
        return SuiteOutcome(self.report, self.set_aside | {f.test for f in self.failures})

    def listed(self) -> list[str]:
        """Returns a line for each of the first failures."""
        return [
            str(f)[: limits.FAILURE_CHARACTERS] for f in self.failures[: limits.FAILURES_LISTED]
        ]

    def __str__(self) -> str:
        """Returns a summary such as "2 failed, 40 passed"."""
        counts = {
            "failed": len(self.failures),
            "failed as before": len(self.still_aside),
            "passed": len(self.passed),
            "skipped": len(self.tests(*_EXCUSED)),
            "not run": len(self.tests(sandbox.Outcome.NOT_RUN)),
        }
        return ", ".join(f"{n:,} {name}" for name, n in counts.items() if n) or "no tests"

    @property
    def still_aside(self) -> set[str]:
        """The tests and files that were set aside, and don't pass now either."""
        passing = (t for t in self.set_aside - self.unimportable if _any_within(self.passed, t))
        return {*self.set_aside} - {*passing}

    @property
    def unimportable(self) -> set[str]:
        return {error.path for error in self.report.collection_errors} if self.report else set()

    def tests(self, *outcomes: sandbox.Outcome) -> frozenset[str]:
        results = self.report.results.values() if self.report else ()
        return frozenset(result.id for result in results if result.outcome in outcomes)


@dataclass(frozen=True)
class TestRun:
    """A version of the project, together with the outcome of its tests."""

    version: Version
    outcome: SuiteOutcome


def _any_within(tests: frozenset[str], test: str) -> bool:
    """Returns whether `tests` has `test`, or any test under it if it is a file or a conftest.py."""
    if is_test_setting(test):
        return any(other.startswith(test.removesuffix("conftest.py")) for other in tests)
    return test in tests or any(other.startswith((f"{test}::", f"{test}/")) for other in tests)


class StableIds:
    """Maps varying test ids to those of the first report, for functions that are shown to vary."""

    def __init__(self) -> None:
        self._first: dict[str, list[str]] | None = None
        self._varies: dict[str, bool] = {}

    def selectors(self, tests: Sequence[str]) -> list[str]:
        chosen = (_function(test) if self._varies.get(_function(test)) else test for test in tests)
        return list(dict.fromkeys(chosen))

    def doubtful(self, report: TestReport, asked: Sequence[str]) -> list[str]:
        """Returns the functions whose case ids changed, to be checked by a run of the original."""
        now = _by_function(report.collected)
        if self._first is None:
            self._first = now
        missing = {
            _function(test) for test in asked if test not in report.collected and "[" in test
        }
        differing = {
            name for name, ids in now.items() if set(ids) - set(self._first.get(name, ids))
        }
        return sorted((missing | differing).intersection(self._first) - self._varies.keys())

    def learn(self, original: TestReport) -> None:
        for name, ids in _by_function(original.collected).items():
            self._varies[name] = set(ids) != set((self._first or {}).get(name, ids))

    def aligned(self, report: TestReport) -> TestReport:
        names: dict[str, str] = {}
        for name, ids in _by_function(report.collected).items():
            if self._first and self._varies.get(name) and len(ids) == len(self._first[name]):
                names |= zip(ids, self._first[name], strict=True)
        if not names:
            return report
        results = (replace(r, id=names.get(r.id, r.id)) for r in report.results.values())
        collected = tuple(names.get(test, test) for test in report.collected)
        return replace(report, collected=collected, results={r.id: r for r in results})


def _function(test: str) -> str:
    path, separator, name = test.partition("::")
    return path + separator + name.partition("[")[0]


def _by_function(tests: Iterable[str]) -> dict[str, list[str]]:
    cases: dict[str, list[str]] = {}
    for test in tests:
        if test.endswith("]"):
            cases.setdefault(_function(test), []).append(test)
    return cases
