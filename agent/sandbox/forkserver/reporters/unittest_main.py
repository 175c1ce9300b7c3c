"""Runs a script or `-m module` that uses unittest's text runner, and reports each of its tests.

The events are those of the pytest plugin. The first argument is a JSON object of settings.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import runpy
import sys
import time
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PACKAGE = "_hotloop_forkserver"
OUTCOMES = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",  # pytest also calls any exception in a test's body a failure
    "addSkip": "skipped",
    "addExpectedFailure": "xfailed",
    "addUnexpectedSuccess": "failed",
}


class Reporter:
    def __init__(self, settings: dict[str, Any]) -> None:
        describer = importlib.import_module(f"{PACKAGE}.failures").Describer
        self._selectors_of = importlib.import_module(f"{PACKAGE}.selection").selectors_of
        self._describe = describer(
            str(Path.cwd()), settings["message_characters"], settings["traceback_frames"]
        )
        self._wanted = settings["tests"]
        self._file = os.open(os.environ["HOTLOOP_REPORT"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._running = False
        self._started = time.perf_counter()
        self._tests: dict[str, str] = {}  # unittest's id for each of ours

    def install(self) -> None:
        run = unittest.TextTestRunner.run

        def run_and_report(runner: Any, suite: Any) -> Any:
            if self._running:  # a test runs tests of its own
                return run(runner, suite)
            self._running = True
            make_result = runner._makeResult  # noqa: SLF001
            runner._makeResult = lambda: self._watched(make_result())  # noqa: SLF001
            self._tests.update((self._id(test), test.id()) for test in self._narrowed(suite))
            self._send("collected", ids=list(self._tests))
            result = run(runner, suite)
            self._send("done")
            self._running = False
            return result

        unittest.TextTestRunner.run = run_and_report  # type: ignore[method-assign,assignment]

    def _narrowed(self, suite: Any) -> Iterator[Any]:
        """Yields the tests that are wanted, and takes the others out of the suite."""
        for test in list(suite):
            if isinstance(test, unittest.TestSuite):
                yield from self._narrowed(test)
            elif _is_failed_import(test):
                continue
            elif self._wanted is None or self._selectors_of(self._id(test)) & set(self._wanted):
                yield test
            elif test in suite._tests:  # noqa: SLF001
                suite._tests.remove(test)  # noqa: SLF001

    def _watched(self, result: Any) -> Any:
        def watch(name: str) -> None:
            original = getattr(result, name)

            def method(test: Any, *details: Any) -> Any:
                self._note(name, test, details)
                return original(test, *details)

            setattr(result, name, method)

        for name in ("startTest", "addSubTest", *OUTCOMES):
            watch(name)
        return result

    def _note(self, method: str, test: Any, details: tuple[Any, ...]) -> None:
        error = details[-1][1] if details and isinstance(details[-1], tuple) else None
        if method == "startTest":
            self._started = time.perf_counter()
            self._send("begin", id=self._id(test))
        elif _is_failed_import(test) and error:
            failure = self._describe.printed(str(error))
            own = [path for path, _, _ in failure["frames"]]
            self._send("collection_error", id=own[0] if own else "", failure=failure)
        elif method != "addSubTest" or error:
            outcome = OUTCOMES.get(method, "failed")
            failure = None
            if outcome == "failed":
                unexpected = self._describe.text("The test passed, and was expected to fail.")
                failure = self._describe.exception(error) if error else unexpected
            self._send_results(test, outcome, failure)

    def _send_results(self, test: Any, outcome: str, failure: dict[str, Any] | None) -> None:
        if isinstance(test, unittest.TestCase):
            ids = [self._id(getattr(test, "test_case", test))]  # a subtest stands for its test
        else:  # a fixture, whose id is such as "setUpClass (shop.tests.Cart)"
            scope = test.id().rpartition("(")[2].rstrip(")") + "."
            ids = [ours for ours, theirs in self._tests.items() if theirs.startswith(scope)]
            outcome = "error" if failure else outcome
        seconds = time.perf_counter() - self._started
        for name in ids:
            fields = {"seconds": seconds, "lines": {}}
            self._send("result", id=name, outcome=outcome, failure=failure, **fields)

    def _id(self, test: Any) -> str:
        """Returns the id that pytest would give the test, or unittest's own for a doctest."""
        module = type(test).__module__
        path = self._describe.relative(getattr(sys.modules.get(module), "__file__", None) or "")
        if not path or not test.id().startswith(f"{module}."):
            return str(test.id())
        return "::".join([path, *test.id()[len(module) + 1 :].split(".", 1)])

    def _send(self, event: str, **fields: Any) -> None:
        os.write(self._file, (json.dumps({"event": event, **fields}) + "\n").encode())


def _is_failed_import(test: Any) -> bool:
    return type(test).__name__ == "_FailedTest"


def main() -> None:
    spec = importlib.util.spec_from_file_location(
        PACKAGE, Path(__file__).parents[1] / "__init__.py"
    )
    assert spec
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    Reporter(json.loads(sys.argv[1])).install()
    if sys.argv[2] == "-m":
        sys.argv[:] = sys.argv[3:]
        sys.path.insert(0, str(Path.cwd()))
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv[:] = sys.argv[2:]
        script = Path(sys.argv[0]).resolve()
        sys.path.insert(0, str(script.parent))
        runpy.run_path(str(script), run_name="__main__")


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).parent)]
    main()
