"""The command lines of `hotloop fix`, `hotloop chat` and `hotloop acp`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AgentOptions:
    """The flags that the three commands share."""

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


@dataclass(frozen=True)
class FixOptions(AgentOptions):
    folder: str
    task: str
    apply: bool
    json: bool
