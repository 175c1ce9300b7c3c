"""Serves the page's Run button: runs a workspace's tests or a program, and says how that went."""

import asyncio
import json
import logging
import shlex
import threading
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import asdict
from typing import Annotated, Any

from channels.generic.websocket import AsyncWebsocketConsumer
from django.db import connection
from pydantic import Field

from agent.checks.runners import find_runner
from agent.checks.runners.go import Go
from agent.sandbox import SandboxError
from agent.workspace.source import Source
from agent.workspace.version import Version
from playground import limits
from playground.accounts.gate import Receive, Scope, Send
from playground.errors import WorkspaceError
from playground.parsing.reading import too_large
from playground.parsing.strict import Strict
from playground.workspaces import programs, store
from playground.workspaces.endpoint import parse
from playground.workspaces.sandboxes import WarmSandbox, sandbox_problem, sandboxes

log = logging.getLogger(__name__)

CRASHED = {
    "type": "error",
    "code": "internal_error",
    "message": "The server's log says what failed.",
}
Listener = Callable[[str], None]  # of output, as it is written
NO_TESTS = (
    "No tests were found. Run tests needs Python or node:test tests, a go.mod, a Cargo.toml, "
    "or a test command in package.json or a Makefile."
)


class ExecutionConsumer(AsyncWebsocketConsumer):
    """The socket behind Run and Run tests. Its first message is the job, and any other stops it.

    It sends `output` frames, and then one `done` or `error`. Closing it stops the job too.
    The page closes it: Daphne would give a slow reader one second, and then drop what was unread.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.stop = threading.Event()
        self.output: deque[str] = deque()
        self.relay: asyncio.Task[None] | None = None
        try:
            await super().__call__(scope, receive, send)
        finally:
            self.stop.set()
            if self.relay:
                self.relay.cancel()

    async def websocket_receive(self, message: dict[str, Any]) -> None:
        if self.relay:
            self.stop.set()
            return
        ending: Future[dict[str, Any]] = Future()
        # A thread of its own: a long job must not take one of the few that the database shares.
        threading.Thread(target=self._work, args=[message, ending], daemon=True).start()
        self.relay = asyncio.create_task(self._relay(ending))

    def _work(self, message: dict[str, Any], ending: Future[dict[str, Any]]) -> None:
        owner, workspace = self.scope["owner"], self.scope["url_route"]["kwargs"]["workspace"]
        try:
            if size := message.get("size"):  # the server has kept only its ends
                raise WorkspaceError("too_large", too_large(size))
            job = parse(Job, message.get("text", ""))
            report = execute(owner, workspace, job, self.stop, self.output.append)
            ending.set_result({"type": "done", **report})
        except WorkspaceError as error:
            ending.set_result({"type": "error", "code": error.code, "message": str(error)})
        except Exception:
            log.exception("The code of workspace %s could not be run", workspace)
            ending.set_result(CRASHED)
        finally:
            connection.close()

    async def _relay(self, ending: Future[dict[str, Any]]) -> None:
        while not ending.done() or self.output:
            batch = ""
            while self.output and len(batch) < limits.OUTPUT_BATCH_CHARACTERS:
                batch += self.output.popleft()
            if batch:
                await self._send_paced({"type": "output", "text": batch})
            await asyncio.sleep(0 if len(self.output) > 1 else limits.OUTPUT_INTERVAL)
        await self._send_paced(ending.result())

    async def _send_paced(self, frame: dict[str, Any]) -> None:
        await self.base_send({"type": "websocket.send", "text": json.dumps(frame), "paced": True})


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
