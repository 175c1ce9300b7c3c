"""Runs a project's tests and scripts on a copy, in isolation. See docs/sandbox.md.

with Sandbox({"calc.py": b"...", "test_calc.py": b"..."}) as sandbox:
    before = sandbox.run_tests(record_lines=True)
    after = sandbox.run_tests({"calc.py": b"..."}, tests=[t.id for t in before.failures])
"""

from agent.sandbox.isolation import Isolation, best_isolation
from agent.sandbox.limits import Limits
from agent.sandbox.report import (
    CollectionError,
    CommandReport,
    Ending,
    Failure,
    Frame,
    Outcome,
    SandboxError,
    ScriptReport,
    TestReport,
    TestResult,
)
from agent.sandbox.sandbox import Sandbox
from agent.sandbox.selftest import self_test
from agent.sandbox.surroundings import Surroundings

__all__ = [
    "CollectionError",
    "CommandReport",
    "Ending",
    "Failure",
    "Frame",
    "Isolation",
    "Limits",
    "Outcome",
    "Sandbox",
    "SandboxError",
    "ScriptReport",
    "Surroundings",
    "TestReport",
    "TestResult",
    "best_isolation",
    "self_test",
]
