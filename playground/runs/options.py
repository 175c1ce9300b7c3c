"""The options that a run is started with, beside its task and its files."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RunOptions:
    """A run's options. Each field is stored in the column of `Run` that has its name."""

    test_seconds: int | None = None
    test_command: str = ""
    edit_tests: bool = False
    may_delete: bool = False
    outside_model: bool = False
    continues: str | None = None  # a run's id
