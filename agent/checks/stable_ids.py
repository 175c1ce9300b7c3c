"""Matches the cases of a parametrised test whose ids differ in each run, as with `uuid4()`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from agent.sandbox import TestReport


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
