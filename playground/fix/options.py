"""The command line of `hotloop fix`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    folder: str
    task: str
    model: str | None
    model_url: str | None
    dtype: str
    context: int | None
    python: str | None
    tests: list[str]
    test_command: str | None
    variables: list[tuple[str, str]]
    protect: list[str]
    edit_tests: bool
    max_attempts: int
    max_seconds: int
    test_seconds: int
    apply: bool
    json: bool
