"""Finds a project's test command, and runs it in the sandbox. See docs/test-runners.md."""

from agent.checks.runners.finding import find_runner
from agent.checks.runners.runner import Runner

__all__ = ["Runner", "find_runner"]
