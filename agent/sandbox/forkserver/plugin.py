"""The pytest plugin that sends each result to the host as it happens.

A test counts only once it is reported here, after its teardown. Exit codes and output never do.
"""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Generator
from json import dumps  # bound now, as a test may patch the module
from os import getpid, write
from time import perf_counter
from types import FrameType
from typing import Any

import pytest

from .failures import Describer
from .setup import Setup
from .steering import Steering
from .tracing import recorder

Wrapper = Generator[None, Any, None]
# A test has several reports (set-up, call, subtests, teardown), and the gravest one stands.
SEVERITY = ("unfinished", "passed", "xpassed", "xfailed", "skipped", "error", "failed")


def pytest_main(project: str, options: list[str], plugins: list[object]) -> int:
    fences = [f"--rootdir={project}", f"--confcutdir={project}"]  # `options` may move the second
    return int(pytest.main([*fences, "--color=no", "--no-header", *options], plugins))


def run_pytest(setup: Setup, job: dict[str, Any], channel: int, stack_dump_signal: int) -> int:
    files = [
        path for path, content in {**setup.entries, **job["changes"]}.items() if content is not None
    ]
    steering = Steering(setup.project, files, job["tests"])
    reporter = Reporter(setup.project, job, channel)
    signal.signal(stack_dump_signal, reporter.dump_stack)
    options = ["--tb=short", "--continue-on-collection-errors", "--maxfail=0"]
    options += _for_settings_above(setup)
    try:
        status = pytest_main(setup.project, [*job["arguments"], *options], [steering, reporter])
    except BaseException as error:
        reporter.interrupted(error)
        raise
    if reporter.reached_the_end:
        reporter.send("done")
    return status


def _for_settings_above(setup: Setup) -> list[str]:
    """Returns the options that make pytest act as in a folder below that of its settings."""
    for path in setup.extras:
        folder, _, name = path.rpartition("/")
        if set(folder.split("/")) == {".."} and name.endswith((".ini", ".toml", ".cfg")):
            return [f"--confcutdir={setup.project}/{folder}", "-o", "testpaths="]
    return []


class Reporter:
    def __init__(self, project: str, job: dict[str, Any], channel: int) -> None:
        self._channel = channel
        self._token = job["token"]
        self._process = getpid()
        self._describe = Describer(project, job["message_characters"], job["traceback_frames"])
        self._recorder = recorder(project, self._describe.relative, job)
        self._raised: BaseException | None = None  # behind the report that comes next
        self._current: str | None = ""  # empty while pytest reads settings and conftest files
        self._outcome = "unfinished"
        self._failure: dict[str, Any] | None = None
        self._started = perf_counter()
        self.reached_the_end = False

    def send(self, event: str, **fields: Any) -> None:
        if getpid() != self._process:  # a test forked, and its child came back into pytest
            return
        line = f"\n{self._token}{dumps({'event': event, **fields})}\n".encode()
        while line:
            line = line[write(self._channel, line) :]

    def dump_stack(self, _: int, frame: FrameType | None) -> None:
        self._send_test("interrupted", "unfinished", self._describe.stack(frame))
        os._exit(1)

    def interrupted(self, error: BaseException) -> None:
        self.reached_the_end = False
        self._send_test("interrupted", "unfinished", self._describe.exception(error))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_parse(self) -> Wrapper:
        outcome = yield
        if outcome.excinfo:
            self._refused(outcome.excinfo[1])

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self) -> Wrapper:
        outcome = yield
        if outcome.excinfo and isinstance(outcome.excinfo[1], pytest.UsageError):
            self._refused(outcome.excinfo[1])

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File):
            self._begin(collector.nodeid)

    def pytest_exception_interact(self, call: Any, report: Any) -> None:
        if report.when == "collect":
            self._raised = call.excinfo.value

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            path = report.nodeid.partition("::")[0]
            self.send("collection_error", id=path, failure=self._failure_of(report))
            self._raised = None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not sys.exc_info()[1]:  # pytest also calls this on its way out of a failed collection
            self._current = None
            self.send("collected", ids=[item.nodeid for item in session.items])

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Wrapper:
        outcome = yield
        self.reached_the_end = not outcome.excinfo or isinstance(outcome.excinfo[1], session.Failed)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        self._begin(item.nodeid)
        self._recorder.start()
        outcome = yield
        if not outcome.excinfo:
            verdict = "not_run" if self._outcome == "unfinished" else self._outcome
            self._send_test("result", verdict, self._failure)
            self._current = None

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Wrapper:
        self._recorder.resume()
        yield
        self._recorder.pause()

    pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Wrapper:
        outcome = yield
        failed = not outcome.excinfo and outcome.get_result().failed and call.excinfo
        self._raised = call.excinfo.value if failed else None

    def pytest_runtest_logreport(self, report: Any) -> None:
        outcome = _outcome_of(report)
        if outcome and SEVERITY.index(outcome) > SEVERITY.index(self._outcome):
            self._outcome = outcome
            self._failure = self._failure_of(report) if report.failed else None
        self._raised = None

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        if not isinstance(excinfo.value, pytest.Session.Failed):
            self.interrupted(excinfo.value)

    def pytest_internalerror(self, excinfo: Any) -> None:
        self.interrupted(excinfo.value)

    def _begin(self, node: str) -> None:
        self._current, self._outcome, self._failure = node, "unfinished", None
        self._started = perf_counter()
        self.send("begin", id=node)

    def _refused(self, error: BaseException) -> None:
        """Reports that pytest will not start, because of a conftest file or a setting."""
        path = self._describe.relative(str(getattr(error, "path", ""))) or ""
        self.send("collection_error", id=path, failure=self._describe.exception(error))
        self.send("done")
        self._current = None

    def _failure_of(self, report: Any) -> dict[str, Any]:
        examples = getattr(report.longrepr, "reprlocation_lines", None)
        if examples:  # a doctest's exception says nothing, and its report says it all
            place, lines = examples[0]
            source = (str(place.path), place.lineno or 1, "<doctest>")
            return self._describe.text("\n".join(lines), source)
        if hasattr(report.longrepr, "errorstring"):  # the same goes for a missing fixture
            test = (str(report.longrepr.filename), report.longrepr.firstlineno + 1, "<fixtures>")
            return self._describe.text(report.longrepr.errorstring.partition("\n")[0], test)
        if self._raised is not None:
            return self._describe.exception(self._raised)
        return self._describe.text(report.longreprtext)

    def _send_test(self, event: str, outcome: str, failure: dict[str, Any] | None) -> None:
        if self._current is None:
            return
        lines = self._recorder.stop()
        self.send(
            event,
            id=self._current,
            outcome=outcome,
            failure=failure,
            seconds=perf_counter() - self._started,
            lines=lines,
        )


def _outcome_of(report: Any) -> str | None:
    expected_to_fail = hasattr(report, "wasxfail")
    if report.failed:
        return "failed" if report.when == "call" else "error"
    if hasattr(report, "context"):  # a subtest, which alone can only fail its test
        return None
    if report.skipped:
        return "xfailed" if expected_to_fail else "skipped"
    if report.passed and report.when == "call":
        return "xpassed" if expected_to_fail else "passed"
    return None
