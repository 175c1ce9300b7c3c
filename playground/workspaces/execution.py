"""Runs a workspace's tests or one of its programs, and says how that went."""

import json
import shlex
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any

from pydantic import Field

from agent.checks.runners import find_runner
from agent.checks.runners.go import Go
from agent.sandbox import SandboxError
from agent.workspace.source import Source
from agent.workspace.version import Version
from playground import limits
from playground.parsing.strict import Strict
from playground.workspaces import programs, store
from playground.workspaces.errors import WorkspaceError
from playground.workspaces.sandbox_state import sandbox_problem
from playground.workspaces.sandboxes import WarmSandbox, sandboxes

Listener = Callable[[str], None]  # of output, as it is written
NO_TESTS = (
    "No tests were found. Run tests needs Python or node:test tests, a go.mod, a Cargo.toml, "
    "or a test command in package.json or a Makefile."
)


class Job(Strict):
    script: str | None = None  # without one, the tests
    arguments: Annotated[str, Field(max_length=limits.PROGRAM_ARGUMENT_CHARACTERS)] = ""
    input: Annotated[str, Field(max_length=limits.PROGRAM_INPUT_CHARACTERS)] = ""


def execute(
    owner: str, name: str, job: Job, stop: threading.Event, on_output: Listener
) -> dict[str, Any]:
    """Runs the job and returns its report. It blocks until the run has ended."""
    workspace = store.find(owner, name)
    if reason := sandbox_problem():
        raise WorkspaceError("sandbox_off", f"Running code is off on this server. {reason}")
    try:
        with sandboxes.slot_for(owner):
            files = workspace.contents()
            with sandboxes.copy_of(name, files) as copy:
                if job.script is None:
                    return _run_tests(copy, files, stop, on_output)
                return _run_program(copy, job.script, job, stop, on_output)
    except SandboxError as error:
        raise WorkspaceError(error.code, str(error)) from None


def _run_program(
    copy: WarmSandbox, path: str, job: Job, stop: threading.Event, on_output: Listener
) -> dict[str, Any]:
    sandbox, arguments, stdin = copy.sandbox, _words(job.arguments), job.input.encode()
    paths = sandbox.paths(copy.changes)
    if path.endswith(".py") or path not in paths:  # the sandbox refuses a file that isn't there
        report = sandbox.run_script(
            path, copy.changes, arguments=arguments, stdin=stdin, stop=stop, on_output=on_output
        )
    elif not (language := programs.language_of(path, _text(copy, path), paths)):
        kinds = ", ".join(sorted(programs.RUNNABLE))
        raise WorkspaceError("invalid_request", f"{path} can't be run. Run takes {kinds} files.")
    elif not sandbox.has_program(language.tool):
        message = f"This server can't run {language.name}, as it has no {language.tool}."
        raise WorkspaceError("no_toolchain", f"{message} Its owner can install that.")
    else:
        line = programs.shell_line(language, path, arguments)
        report = sandbox.run_command(
            line, {**copy.changes, programs.INPUT_FILE: stdin}, stop=stop, on_output=on_output
        )
    return {"reason": report.reason, "seconds": report.seconds, "exit_code": report.exit_code}


def _text(copy: WarmSandbox, path: str) -> str:
    return copy.sandbox.read(path, copy.changes).decode("utf-8-sig", errors="replace")


def _words(arguments: str) -> list[str]:
    try:
        return shlex.split(arguments)
    except ValueError as error:
        raise WorkspaceError("invalid_request", f"The arguments can't be read. {error}.") from None


def _run_tests(
    copy: WarmSandbox, files: dict[str, bytes], stop: threading.Event, on_output: Listener
) -> dict[str, Any]:
    sources = {path: found for path, data in files.items() if (found := Source.decode(path, data))}
    runner = find_runner(Version(sources, frozenset(files)))
    if runner.is_pytest and not any(path.endswith(".py") for path in files):
        raise WorkspaceError("invalid_request", NO_TESTS)
    if isinstance(runner, Go):
        on_output = GoOutput(on_output)
    report = runner.run(copy.sandbox, copy.changes, stop=stop, on_output=on_output)
    failures = [(error.path or runner.name, error.failure) for error in report.collection_errors]
    failures += [(result.id, result.failure) for result in report.failures if result.failure]
    counts = Counter(str(result.outcome) for result in report.results.values())
    return {
        "runner": runner.name,
        "reason": report.reason,
        "seconds": report.seconds,
        "passed": report.passed,
        "counts": counts + Counter(error=len(report.collection_errors)),
        "failures": [
            {"test": test, "message": failure.message, "frames": list(map(asdict, failure.frames))}
            for test, failure in failures[: limits.FAILURES_LISTED]
        ],
    }


class GoOutput:
    """Turns the events of `go test -json` back into what `go test -v` prints, as they arrive."""

    def __init__(self, listener: Callable[[str], None]) -> None:
        self._listener = listener
        self._rest = ""  # a line that has not ended yet

    def __call__(self, piece: str) -> None:
        *lines, self._rest = (self._rest + piece).split("\n")
        if text := "".join(map(_printed, lines)):
            self._listener(text)


def _printed(line: str) -> str:
    """Returns an event's output, or a plain line as it is: `go` prints its own errors so."""
    try:
        return str(json.loads(line).get("Output", ""))
    except (ValueError, AttributeError):
        return f"{line}\n"
