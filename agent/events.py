"""Defines the events that a run sends, and its result. `dataclasses.asdict` makes each JSON."""

from dataclasses import dataclass, field
from typing import Literal

from inference.events import Stats

Phase = Literal["inspect", "plan", "read", "edit", "run", "test", "revise", "review"]

Status = Literal[
    "passed",  # after the change, the whole suite ran and passed
    "already_passing",  # there was no task, and no test failed
    "unverified",  # the task was done, with no tests, or beside some that fail as before
    "answered",  # no change was wanted, and the message is the answer
    "incomplete",  # a part of the task is not done
    "failed",  # a budget ran out, or there was nothing left to try
    "no_tests",  # there was no task, and no test either
    "missing_dependency",  # the tests need a package that their environment lacks
    "cancelled",
    "error",  # the model or the tests couldn't be run
]

Evidence = Literal[
    "tests",  # a test of the user's, unedited and about the task, failed before and passes now
    "own_test",  # a test that the agent wrote does
    "review",  # only the model has compared the change with the task
]


@dataclass(frozen=True)
class Step:
    """One finished step of the loop."""

    phase: Phase
    summary: str  # a sentence
    details: tuple[str, ...] = ()  # a plan's places, or the failing tests, a line each
    ok: bool = True  # false for a reply that was rejected, and for tests that failed
    attempt: int = 0  # the number of the latest reply, from 1
    diff: str = ""  # what an edit changed
    tokens: int = 0  # that the model wrote
    tokens_per_second: float | None = None
    seconds: float = 0.0
    stats: Stats | None = None  # of the model's reply


@dataclass(frozen=True)
class Writing:
    """The next piece of the reply that the model is writing. A `Step` follows the last piece."""

    attempt: int
    place: str
    text: str
    tokens: int


Event = Step | Writing


@dataclass(frozen=True)
class Result:
    status: Status
    message: str  # what happened, and what to do about it
    diff: str = ""  # of the change, or of the best try when `changes` is empty
    changes: dict[str, str] = field(default_factory=dict)  # new texts, if passed or unverified
    attempts: int = 0  # replies from the model
    test_runs: int = 0
    tokens: int = 0
    tokens_per_second: float | None = None
    seconds: float = 0.0
    evidence: Evidence | None = None  # if passed or unverified
    deleted: tuple[str, ...] = ()  # paths, if passed or unverified. A moved file's old one is here
    moved: dict[str, str] = field(default_factory=dict)  # by new path, the one that it had

    @property
    def brings_change(self) -> bool:
        return bool(self.changes or self.deleted)

    @property
    def tests_pass(self) -> bool:
        return self.status in ("passed", "already_passing")

    @property
    def patch(self) -> bytes:
        """The diff for `git apply`, right also for files that aren't UTF-8."""
        return self.diff.encode(errors="surrogateescape")


@dataclass(frozen=True)
class Turn:
    """An earlier run of the same conversation: what was asked, and how it ended."""

    task: str
    status: str
    message: str
    diff: str = ""
