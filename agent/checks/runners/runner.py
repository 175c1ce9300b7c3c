"""What every test runner offers, and the runner for pytest."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from agent.sandbox import Sandbox, TestReport
from agent.sandbox.project import Changes


class Runner(Protocol):
    @property
    def name(self) -> str:
        """The command as people know it, such as "pytest" or "npm test"."""

    @property
    def per_test(self) -> bool:
        """False where only an exit status is known. The one result's id is then the command."""

    @property
    def is_pytest(self) -> bool: ...

    def run(
        self,
        sandbox: Sandbox,
        changes: Changes,
        *,
        tests: Sequence[str] | None = None,
        record_lines: bool = False,
        timeout: float | None = None,
        stop: threading.Event | None = None,
        on_output: Callable[[str], None] | None = None,
    ) -> TestReport:
        """Runs the tests. `tests` narrows the report to those ids, files or folders.

        Only pytest records lines. Raises `SandboxError` if the runner is not installed.
        """


@dataclass(frozen=True)
class Pytest:
    name: str = "pytest"
    arguments: tuple[str, ...] = ()
    per_test = True
    is_pytest = True

    def run(
        self,
        sandbox: Sandbox,
        changes: Changes,
        *,
        tests: Sequence[str] | None = None,
        record_lines: bool = False,
        timeout: float | None = None,
        stop: threading.Event | None = None,
        on_output: Callable[[str], None] | None = None,
    ) -> TestReport:
        return sandbox.run_tests(
            changes,
            arguments=self.arguments,
            tests=tests or None,
            record_lines=record_lines,
            timeout=timeout,
            stop=stop,
            on_output=on_output,
        )
