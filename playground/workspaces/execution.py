"""Runs a workspace's tests or one of its scripts, and says how that went."""

import shlex
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any

from pydantic import Field

from agent.sandbox import SandboxError, TestReport
from playground import limits
from playground.api.strict import Strict
from playground.runs.sandbox_state import sandbox_problem
from playground.workspaces import store
from playground.workspaces.errors import WorkspaceError
from playground.workspaces.sandboxes import sandboxes


class Job(Strict):
    script: str | None = None  # without one, the tests
    arguments: Annotated[str, Field(max_length=limits.PROGRAM_ARGUMENT_CHARACTERS)] = ""
    input: Annotated[str, Field(max_length=limits.PROGRAM_INPUT_CHARACTERS)] = ""


def execute(
    owner: str, name: str, job: Job, stop: threading.Event, on_output: Callable[[str], None]
) -> dict[str, Any]:
    """Blocks until the run has ended."""
    workspace = store.find(owner, name)
    if reason := sandbox_problem():
        raise WorkspaceError("sandbox_off", f"Running code is off on this server. {reason}")
    try:
        with sandboxes.place_for(owner), sandboxes.copy_of(name, workspace.contents()) as copy:
            if job.script is None:
                return _tested(copy.sandbox.run_tests(copy.changes, stop=stop, on_output=on_output))
            report = copy.sandbox.run_script(
                job.script,
                copy.changes,
                arguments=_words(job.arguments),
                stdin=job.input.encode(),
                stop=stop,
                on_output=on_output,
            )
    except SandboxError as error:
        raise WorkspaceError(error.code, str(error)) from None
    return {"reason": report.reason, "seconds": report.seconds, "exit_code": report.exit_code}


def _words(arguments: str) -> list[str]:
    try:
        return shlex.split(arguments)
    except ValueError as error:
        raise WorkspaceError("invalid_request", f"The arguments can't be read. {error}.") from None


def _tested(report: TestReport) -> dict[str, Any]:
    failures = [(error.path, error.failure) for error in report.collection_errors]
    failures += [(result.id, result.failure) for result in report.failures if result.failure]
    counts = Counter(str(result.outcome) for result in report.results.values())
    return {
        "reason": report.reason,
        "seconds": report.seconds,
        "passed": report.passed,
        "counts": counts + Counter(error=len(report.collection_errors)),
        "failures": [
            {"test": test, "message": failure.message, "frames": list(map(asdict, failure.frames))}
            for test, failure in failures[: limits.FAILURES_LISTED]
        ],
    }
