"""Builds a report from what a run printed, the pytest plugin's events, and how the run ended."""

import codecs
import json
import signal
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from agent.sandbox.forkserver.selection import selectors_of
from agent.sandbox.limits import KEPT_OUTPUT_CHARACTERS, MIB, Limits
from agent.sandbox.process import Exit
from agent.sandbox.report import (
    CollectionError,
    Ending,
    Failure,
    Frame,
    Outcome,
    TestReport,
    TestResult,
)

HALF = KEPT_OUTPUT_CHARACTERS // 2


class Output:
    """Streams a run's output, and keeps a bounded part, with paths relative to the project."""

    def __init__(self, project_folder: Path, listener: Callable[[str], None] | None) -> None:
        self._prefix = f"{project_folder}/"
        self._listener = listener
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = self._head = self._tail = ""
        self._length = 0

    def feed(self, data: bytes) -> None:
        text = (self._held + self._decoder.decode(data)).replace(self._prefix, "")
        # The end of this piece may be the start of a path that the next one completes.
        starts = range(max(0, len(text) - len(self._prefix)), len(text) + 1)
        cut = next(start for start in starts if self._prefix.startswith(text[start:]))
        self._held = text[cut:]
        self._take(text[:cut])

    def finish(self) -> str:
        self._take(self._held + self._decoder.decode(b"", final=True))
        missing = self._length - len(self._head) - len(self._tail)
        gap = f"\n[{missing:,} characters left out]\n" if missing else ""
        return self._head + gap + self._tail

    def _take(self, text: str) -> None:
        room = HALF - len(self._head)
        self._head += text[:room]
        self._tail = (self._tail + text[room:])[-HALF:]
        self._length += len(text)
        if text and self._listener:
            self._listener(text)


class Results:
    """Collects the plugin's events: the lines of JSON after the run's token, and no others."""

    def __init__(self, token: str, wanted: list[str] | None) -> None:
        self.token = token
        self._wanted = wanted or []
        self._received = bytearray()
        self._collected: tuple[str, ...] = ()
        self._results: dict[str, TestResult] = {}
        self._errors: list[CollectionError] = []
        self._current: TestResult | None = None  # the test or file in progress
        self._done = False

    def feed(self, data: bytes) -> None:
        self._received += data

    def report(self, end: Exit, limits: Limits, output: str, seconds: float) -> TestReport:
        self._read_events()
        ending = end.cut_short or self._own_ending()
        reason = explain(ending, end.status, limits)
        current = self._current if ending is not Ending.FINISHED else None
        if current:
            seen = current.failure or Failure("")
            failure = replace(seen, message=f"{reason} {seen.message}".strip())
            if current.id in self._collected:
                self._results[current.id] = replace(current, failure=failure)
            else:
                self._errors.append(CollectionError(current.id, failure))
        found = {name for test in self._collected for name in selectors_of(test)}
        expected = [*self._collected, *(test for test in self._wanted if test not in found)]
        return TestReport(
            ending=ending,
            reason=reason,
            ended_in=current.id if current else None,
            collected=self._collected,
            results={t: self._results.get(t) or TestResult(t, Outcome.NOT_RUN) for t in expected},
            collection_errors=tuple(self._errors),
            output=output,
            seconds=seconds,
        )

    def _own_ending(self) -> Ending:
        failures = [item.failure for item in self._results.values() if item.failure]
        failures += [error.failure for error in self._errors]
        if any(failure.exception == "MemoryError" for failure in failures):
            return Ending.OUT_OF_MEMORY
        return Ending.FINISHED if self._done else Ending.CRASHED

    def _read_events(self) -> None:
        token = self.token.encode()
        for line in self._received.split(b"\n"):
            if line.startswith(token):
                try:
                    self._take(json.loads(line[len(token) :]))
                except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                    continue  # the run was ended in mid-line, or its code wrote into the line

    def _take(self, event: dict[str, Any]) -> None:
        match event["event"]:
            case "begin":
                self._current = TestResult(str(event["id"]), Outcome.UNFINISHED)
            case "collected":
                self._collected, self._current = tuple(map(str, event["ids"])), None
            case "collection_error":
                self._errors.append(CollectionError(str(event["id"]), _failure(event["failure"])))
                self._current = None
            case "interrupted":
                self._current = _result(event)
            case "result":
                result, self._current = _result(event), None
                # With --keep-duplicates an id runs twice, and a pass must not hide a failure.
                if not (result.id in self._results and self._results[result.id].failure):
                    self._results[result.id] = result
            case "done":
                self._done = True


def explain(ending: Ending, status: int, limits: Limits) -> str:
    if status < 0:
        crash = f"The run was ended by signal {-status} ({signal.strsignal(-status)})."
    else:
        crash = f"The run exited with status {status} before the tests were done."
    return {
        Ending.FINISHED: "",
        Ending.CRASHED: crash,
        Ending.STOPPED: "The run was stopped.",
        Ending.TIMED_OUT: f"The run timed out after {limits.seconds:g} s.",
        Ending.OUT_OF_MEMORY: f"The run needed over {limits.memory_bytes / MIB:g} MiB of memory.",
        Ending.OUT_OF_DISK: f"The run wrote over {limits.disk_bytes / MIB:g} MiB of files.",
        Ending.TOO_MANY_PROCESSES: f"The run had over {limits.processes} processes and threads.",
        Ending.TOO_MUCH_OUTPUT: f"The run printed over {limits.output_bytes / MIB:g} MiB.",
    }[ending]


def _result(event: dict[str, Any]) -> TestResult:
    return TestResult(
        id=str(event["id"]),
        outcome=Outcome(event["outcome"]),
        failure=_failure(event["failure"]) if event["failure"] else None,
        seconds=float(event["seconds"]),
        lines={path: frozenset(map(int, lines)) for path, lines in event["lines"].items()},
    )


def _failure(fields: dict[str, Any]) -> Failure:
    return Failure(
        message=str(fields["message"]),
        frames=tuple(
            Frame(str(path), int(line), str(name)) for path, line, name in fields["frames"]
        ),
        exception=fields["exception"] and str(fields["exception"]),
        missing_module=fields["missing_module"] and str(fields["missing_module"]),
    )
