"""Finds a project's test command, and runs it in the sandbox. See docs/test-runners.md."""

import re
import shlex

from agent.checks.runners.cargo import Cargo
from agent.checks.runners.go import Go
from agent.checks.runners.javascript import javascript_runner, npm_scripts
from agent.checks.runners.python import Pytest, Unittest
from agent.checks.runners.runner import Runner
from agent.sandbox.shell.pytest_settings import OWN_FILES, SECTION, SHARED_FILES
from agent.workspace.version import Version

PYTHON_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "tox.ini")
MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_PYTHON_TEST = re.compile(r"(.*/)?(test[^/]*|[^/]*_test)\.py")
_PYTEST_STYLE = re.compile(r"^(import pytest|from pytest|(async )?def test_)", re.MULTILINE)
_NODE_TEST = re.compile(r"""(from|require\()\s*["']node:test["']""")
_SHELL_SYNTAX = re.compile(r"[|&;<>()$`*?~#\n]")
_QUOTED = re.compile(r"""'[^']*'|"[^"$`]*\"""")


def find_runner(version: Version, test_command: str = "") -> Runner:
    """Returns the runner of `test_command`, or without one the runner that the files call for."""
    command = test_command.strip() or _usual_command(version)
    return (
        _known_program(command)
        or javascript_runner(command, version.text("package.json"))
        or Runner(command)
    )


def _usual_command(version: Version) -> str:
    python_tests = [path for path in version.sources if _PYTHON_TEST.fullmatch(path)]
    if "django" in version.text("manage.py") and not _uses_pytest(version, python_tests):
        return "python manage.py test"
    is_python = _has_pytest_settings(version) or any(p in version for p in PYTHON_MANIFESTS)
    other = _command_of_manifest(version)
    if python_tests and (is_python or not other):
        return "pytest"
    if other:
        return other
    if any(re.search(r"(?m)^test *:(?!=)", version.text(path)) for path in MAKEFILES):
        return "make test"
    scripts = (path for path in version.sources if path.endswith((".js", ".mjs", ".cjs")))
    return "node --test" if any(_NODE_TEST.search(version.text(p)) for p in scripts) else "pytest"


def _command_of_manifest(version: Version) -> str | None:
    if "go.mod" in version:
        return "go test ./..."
    if "Cargo.toml" in version:
        return "cargo test"
    script = npm_scripts(version.text("package.json")).get("test", "")
    return "npm test" if script and "no test specified" not in script else None


def _has_pytest_settings(version: Version) -> bool:
    return any(path in version for path in (*OWN_FILES, "conftest.py")) or any(
        SECTION.search(version.text(path)) for path in SHARED_FILES
    )


def _uses_pytest(version: Version, python_tests: list[str]) -> bool:
    return (
        _has_pytest_settings(version)
        or any(path.endswith("/conftest.py") for path in version.sources)
        or any(_PYTEST_STYLE.search(version.text(path)) for path in python_tests)
    )


def _known_program(command: str) -> Runner | None:
    """Returns the runner of a command that is one known program with plain arguments."""
    try:
        words = [] if _SHELL_SYNTAX.search(_QUOTED.sub("", command)) else shlex.split(command)
    except ValueError:
        return None
    if words and re.fullmatch(r"python3?", words[0]):
        words[0] = "python"
    match words:
        case ["pytest" | "py.test", *rest] | ["python", "-m", "pytest", *rest]:
            return Pytest(command, tuple(rest))
        case ["python", "-m", "unittest", *_] | ["python", "-m", "django", "test", *_]:
            return Unittest(command, tuple(words[1:]))
        case ["python", script, "test", *rest] | [script, "test", *rest] if script.endswith(
            "manage.py"
        ):
            return Unittest(command, (script, "test", *rest))
        case ["django-admin", "test", *rest]:
            return Unittest(command, ("-m", "django", "test", *rest))
        case ["go", "test", *rest]:
            return Go(command, tuple(rest))
        case ["cargo", "test", *rest]:
            return Cargo(command, tuple(rest))
    return None
