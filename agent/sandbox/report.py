"""Describes what a run did. Paths are relative to the project, with forward slashes.

What the code inside does is reported, and never raised. The sandbox's one error is for the rest.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

Code = Literal[
    "bad_path",
    "bad_limit",
    "too_large",
    "bad_interpreter",
    "no_pytest",
    "no_toolchain",
    "sandbox_off",
]


class SandboxError(Exception):
    """Says what happened and what to do. `code` is the stable name that clients see."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


class Ending(StrEnum):
    FINISHED = "finished"  # whatever the tests' outcomes or the script's exit code
    TIMED_OUT = "timed_out"
    CRASHED = "crashed"  # ended by a signal, or left before pytest was done
    OUT_OF_MEMORY = "out_of_memory"
    OUT_OF_DISK = "out_of_disk"
    TOO_MANY_PROCESSES = "too_many_processes"
    TOO_MUCH_OUTPUT = "too_much_output"
    STOPPED = "stopped"


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"  # in a fixture
    SKIPPED = "skipped"
    XFAILED = "xfailed"
    XPASSED = "xpassed"
    UNFINISHED = "unfinished"  # the run ended inside this test
    NOT_RUN = "not_run"


@dataclass(frozen=True)
class Frame:
    path: str
    line: int
    function: str


@dataclass(frozen=True)
class Failure:
    message: str  # such as "assert 3 == 4" or "KeyError: 'a'"; it may have several lines
    frames: tuple[Frame, ...] = ()  # the project's own, outermost first
    exception: str | None = None  # the name of its class
    missing_module: str | None = None  # the dotted name that an import did not find


@dataclass(frozen=True)
class TestResult:
    __test__ = False  # not for pytest to collect

    id: str  # pytest's node id, or the same form from another runner: path::name
    outcome: Outcome
    failure: Failure | None = None  # for FAILED, ERROR and UNFINISHED
    seconds: float = 0.0
    lines: Mapping[str, frozenset[int]] = field(default_factory=dict)  # with `record_lines`


@dataclass(frozen=True)
class CollectionError:
    """A test file or conftest that could not be imported, or settings that pytest refused."""

    path: str  # empty for settings
    failure: Failure


@dataclass(frozen=True)
class TestReport:
    __test__ = False

    ending: Ending
    reason: str  # a sentence for any ending but FINISHED
    ended_in: str | None  # the test, or the file being collected, that such an ending cut short
    collected: tuple[str, ...]
    results: Mapping[str, TestResult]  # by id: each one that was collected or asked for
    collection_errors: tuple[CollectionError, ...]
    output: str
    seconds: float

    @property
    def failures(self) -> tuple[TestResult, ...]:
        return tuple(result for result in self.results.values() if result.failure)

    @property
    def passed(self) -> bool:
        """Whether the run finished, every test reported, none failed and at least one passed."""
        outcomes = {result.outcome for result in self.results.values()}
        harmless = {Outcome.PASSED, Outcome.SKIPPED, Outcome.XFAILED, Outcome.XPASSED}
        return (
            self.ending is Ending.FINISHED
            and not self.collection_errors
            and Outcome.PASSED in outcomes
            and outcomes <= harmless
        )


@dataclass(frozen=True)
class ScriptReport:
    ending: Ending
    reason: str  # a sentence for any ending but FINISHED
    exit_code: int | None  # None unless it FINISHED
    output: str  # standard output and standard error, in the order written
    seconds: float


@dataclass(frozen=True)
class CommandReport(ScriptReport):
    """What a shell line did. In `written`, None stands for a file that it deleted."""

    written: Mapping[str, bytes | None] = field(default_factory=dict)
    written_complete: bool = True  # False when it wrote more than a report keeps
    runner_report: str = ""  # what it wrote to the file that $HOTLOOP_REPORT names
