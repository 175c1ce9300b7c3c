"""Runs any test command and goes by its exit status. Subclasses read each test's result."""

import itertools
import posixpath
import re
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from agent.sandbox import (
    CollectionError,
    CommandReport,
    Ending,
    Failure,
    Frame,
    Outcome,
    Sandbox,
    SandboxError,
    TestReport,
    TestResult,
)
from agent.sandbox.forkserver.selection import selectors_of
from agent.sandbox.limits import KEPT_OUTPUT_CHARACTERS, MESSAGE_CHARACTERS, TRACEBACK_FRAMES
from agent.sandbox.snapshot import Changes
from agent.workspace.source import clip

# How bash, dash and make say that they did not find a program.
_NO_PROGRAM = re.compile(
    r"^(?:\S*sh: (?:line )?(?:\d+: )?(\S+): (?:command )?not found"
    r"|make(?:\[\d+\])?: ([^\s/]+): (?:No such file or directory|Command not found))$",
    re.MULTILINE,
)
SCANNED_LINES = 5000  # the last ones
LINE_CHARACTERS = 1000

ESCAPE_CODE = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_PYTHON = re.compile(r'File "(?P<path>[^"]+)", line (?P<line>\d+)(?:, in (?P<function>\S+))?')
_JAVASCRIPT = re.compile(
    r"^\s+at (?:async )?(?:(?P<function>.+?) \()?(?:file://)?(?P<path>[^()]+?):(?P<line>\d+):\d+"
)
_ANY = re.compile(r"(?:^|[\s(\[]|file://)(?P<path>[\w@+./-]+\.\w+)[:(](?P<line>\d+)")
_STACK_LINE = re.compile(r"^\s+at .*(:\d+:\d+|<anonymous>|native|index \d+)\)?( \{)?$")
_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")
_EXCEPTION = re.compile(r"^(\w*(?:Error|Exception))\b", re.MULTILINE)


@dataclass
class CommandRun:
    """One run of a test command, and what has been read from it so far."""

    sandbox: Sandbox
    changes: Changes
    paths: set[str]
    tests: Sequence[str] | None
    output: str = ""  # all of it, where the report keeps only its start and its end
    results: dict[str, TestResult] = field(default_factory=dict)
    errors: list[CollectionError] = field(default_factory=list)

    def add(
        self, test: str, outcome: Outcome, failure: Failure | None = None, seconds: float = 0.0
    ) -> None:
        """Adds a result. A name that several tests share gets a number from the second on."""
        name, count = test, 1
        while name in self.results:
            count += 1
            name = f"{test}[{count}]"
        self.results[name] = TestResult(name, outcome, failure, seconds)

    def text(self, path: str) -> str:
        return self.sandbox.read(path, self.changes).decode(errors="replace")


@dataclass(frozen=True)
class Runner:
    name: str  # the shell line as people know it, such as "pytest" or "npm test"
    # False where only an exit status is known. The one result's id is then the command.
    per_test: ClassVar[bool] = False
    is_pytest: ClassVar[bool] = False

    def run(
        self,
        sandbox: Sandbox,
        changes: Changes,
        *,
        tests: Sequence[str] | None = None,
        record_lines: bool = False,
        timeout: float | None = None,
        stop: threading.Event | None = None,
        on_output: Callable[[str], None] | None = None,
    ) -> TestReport:
        """Runs the tests. `tests` narrows the report to those ids, files or folders.

        Only pytest records lines. Raises `SandboxError` if the runner is not installed.
        """
        run = CommandRun(sandbox, changes, sandbox.paths(changes), tests or None)
        pieces: list[str] = []

        def take(text: str) -> None:
            pieces.append(text)
            if on_output:
                on_output(text)

        done = sandbox.run_command(
            self.line(run), changes, timeout=timeout, stop=stop, on_output=take
        )
        run.output = ESCAPE_CODE.sub("", "".join(pieces))
        self._require_programs(run, done)
        self.read(run, done)
        if self.per_test:
            _account_for_ending(run, done, self.name)
        unfinished = (test for test, r in run.results.items() if r.outcome is Outcome.UNFINISHED)
        results = _narrowed(run.results, run.tests if self.per_test else None)
        return TestReport(
            ending=done.ending,
            reason=done.reason,
            ended_in=next(unfinished, None),
            collected=tuple(test for test in results if test in run.results),
            results=results,
            collection_errors=tuple(run.errors),
            output=clip(run.output, KEPT_OUTPUT_CHARACTERS),
            seconds=done.seconds,
        )

    def line(self, run: CommandRun) -> str:
        """Returns the shell line to run."""
        return self.name

    def read(self, run: CommandRun, done: CommandReport) -> None:
        """Adds to `run` the results that the command gave."""
        if done.exit_code == 0:
            run.add(self.name, Outcome.PASSED, seconds=done.seconds)
        else:
            outcome = Outcome.UNFINISHED if done.exit_code is None else Outcome.FAILED
            run.add(self.name, outcome, _failure_of(run, done, self.name), done.seconds)

    def _require_programs(self, run: CommandRun, done: CommandReport) -> None:
        """Raises `SandboxError` for a missing program, unless a change may be what names it."""
        found = _NO_PROGRAM.search(run.output)
        if found and (done.exit_code == 127 or "Error 127" in run.output):
            program = found[1] or found[2]
            if run.changes and program != self.name.split()[0]:
                return
            is_npm = "package.json" in run.paths and run.sandbox.has_program("npm")
            advice = "Run `npm install`, or install it" if is_npm else "Install it"
            raise SandboxError(
                "no_toolchain",
                f"`{self.name}` needs {program}, which the sandbox did not find. {advice} and put "
                "it on your PATH, or name another test command.",
            )


def _account_for_ending(run: CommandRun, done: CommandReport, name: str) -> None:
    """Makes sure that a command which failed never reads as a pass, whatever its tests said."""
    explained = run.errors or any(result.failure for result in run.results.values())
    if done.ending is Ending.FINISHED and done.exit_code != 0 and not explained:
        run.errors.append(CollectionError("", _failure_of(run, done, name)))


def _failure_of(run: CommandRun, done: CommandReport, name: str) -> Failure:
    headline = done.reason or f"`{name}` exited with status {done.exit_code}."
    return describe(run.output, run.paths, headline=headline)


def _narrowed(results: dict[str, TestResult], tests: Sequence[str] | None) -> dict[str, TestResult]:
    if tests is None:
        return results
    wanted = set(tests)
    kept = {test: result for test, result in results.items() if wanted & selectors_of(test)}
    found = {name for test in kept for name in selectors_of(test)}
    return kept | {test: TestResult(test, Outcome.NOT_RUN) for test in tests if test not in found}


def unfinished(done: CommandReport, failure: Failure) -> Failure:
    """Returns the failure of a test that the run's end cut short."""
    reason = done.reason or "The run ended inside this test."
    return replace(failure, message=f"{reason} {failure.message}".strip())


def describe(text: str, paths: Collection[str], *, headline: str = "", folder: str = "") -> Failure:
    """Returns the failure that `text` tells of. Its paths may be relative to `folder`.

    Without a `headline` the message is the start of the text. With one, it goes on with the end
    of the text, where a whole command's output sums up.
    """
    text = ESCAPE_CODE.sub("", text)
    lines = [line[:LINE_CHARACTERS] for line in text.splitlines()[-SCANNED_LINES:]]
    message = "\n".join(line for line in lines if not _STACK_LINE.match(line)).strip()
    room = MESSAGE_CHARACTERS - len(headline) - 2
    if len(message) > room:
        message = "…" + message[-room:] if headline else message[:room] + "…"
    exception, missing = _EXCEPTION.search(text), _MISSING_MODULE.search(text)
    return Failure(
        f"{headline}\n{message}".strip(),
        _frames(lines, paths, folder),
        exception[1] if exception else None,
        missing[1] if missing else None,
    )


def _frames(lines: list[str], paths: Collection[str], folder: str) -> tuple[Frame, ...]:
    """Returns the places in the project's files, with the one where the failure arose last."""
    for pattern in (_PYTHON, _JAVASCRIPT, _ANY):
        frames = []
        for found in filter(None, map(pattern.search, lines)):
            places = (
                posixpath.normpath(f"{start or '.'}/{found['path']}") for start in (folder, "")
            )
            path = next((place for place in places if place in paths), None)
            if path and not found["path"].startswith("/"):
                function = found.groupdict().get("function") or ""
                frames.append(Frame(path, int(found["line"]), function))
        if frames:
            if pattern is not _PYTHON:  # the others begin with the innermost, or the first error
                frames.reverse()
            return tuple(frame for frame, _ in itertools.groupby(frames))[-TRACEBACK_FRAMES:]
    return ()
