"""The command line of `hotloop fix`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    folder: str
    task: str
    model: str | None
    python: str | None
    tests: list[str]
    max_attempts: int
    max_seconds: int
    test_seconds: int
    apply: bool
    json: bool
