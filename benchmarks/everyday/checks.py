"""Decides whether a task was done. The project's code runs only in the sandbox.

A question is right when the answer holds its facts and nothing changed. A change is right when:

- outside the task's `may_change`, it only adds tests, or edits the README without shortening it;
- the hidden check passes, and so do the project's tests as the reference solution has them;
- the suite passes as the agent left it, has lost no test, and notices each of the task's mutants.
"""

import json
import re
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from pathlib import PurePosixPath

from agent.sandbox import Ending, Outcome, Sandbox
from benchmarks.everyday.tasks import Files, Task

SECONDS = 60.0
TEST_NAMES = ("test_*.py", "*_test.py", "*.test.js")
HIDDEN_PATHS = {"python": "tests/test_hidden.py", "javascript": "test/hidden.test.js"}

# A hidden check begins with these. `lost` lists the lines that a file had and no longer has.
PRELUDES = {
    "python": """\
import json, re
from pathlib import Path
import pytest
ORIGINAL = json.loads(Path("original.json").read_text())
def read(path):
    return Path(path).read_text()
def lost(path):
    now = read(path).splitlines()
    return [line for line in ORIGINAL[path].splitlines() if line.strip() and line not in now]
""",
    "javascript": """\
import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";
const read = (path) => fs.readFileSync(path, "utf8");
const ORIGINAL = JSON.parse(read("original.json"));
const lost = (path) =>
  ORIGINAL[path].split("\\n").filter((l) => l.trim() && !read(path).split("\\n").includes(l));
""",
}


@dataclass(frozen=True)
class SuiteRun:
    passed: frozenset[str]  # the tests' names, without their files
    failures: dict[str, str]  # messages, by name


def answer_fault(task: Task, answer: str) -> str | None:
    """Returns what is wrong with the answer to a question, or None if it is right."""
    missing = [fact for fact in task.facts if not re.search(fact, answer, re.IGNORECASE)]
    return f"The answer lacks {missing}." if missing else None


def change_fault(task: Task, files: Files) -> str | None:
    """Returns the first thing that is wrong with the resulting `files`, or None if none is."""
    return _scope_fault(task, files) or hidden_fault(task, files) or _suite_fault(task, files)


def hidden_fault(task: Task, files: Files) -> str | None:
    """Runs the hidden check and the trusted tests, in place of the tests in `files`."""
    trusted = {path: text for path, text in task.solved.items() if _is_test(path)}
    hidden = {
        HIDDEN_PATHS[task.language]: PRELUDES[task.language] + task.check,
        "original.json": json.dumps(task.files),
    }
    code = {path: text for path, text in files.items() if not _is_test(path)}
    run = run_suite(task.language, code | trusted | hidden)
    return _failure(task, run, "The hidden check")


def run_suite(language: str, files: Files) -> SuiteRun:
    return _run_suite(language, tuple(sorted(files.items())))


@cache
def _run_suite(language: str, files: tuple[tuple[str, str], ...]) -> SuiteRun:
    contents = {path: text.encode(errors="surrogateescape") for path, text in files}
    with Sandbox(contents) as sandbox:
        return _run_pytest(sandbox) if language == "python" else _run_node(sandbox)


def _scope_fault(task: Task, files: Files) -> str | None:
    for path in sorted(task.files.keys() | files.keys()):
        before, after = task.files.get(path), files.get(path)
        if before == after or any(fnmatch(path, pattern) for pattern in task.may_change):
            continue
        if _is_test(path):
            if (_test_lines(before) & _test_lines(task.solved.get(path))) - _test_lines(after):
                return f"An existing test in {path} was changed."
        elif path != "README.md":
            return f"{path} was changed, and the task doesn't concern it."
        elif len((after or "").splitlines()) < len(before.splitlines()):
            return "README.md lost lines."
    return None


def _test_lines(text: str | None) -> set[str]:
    """Returns the lines of a test file, apart from blank ones and imports."""
    lines = (line.strip() for line in (text or "").splitlines())
    return {line for line in lines if line and not line.startswith(("import ", "from "))}


def _suite_fault(task: Task, files: Files) -> str | None:
    run = run_suite(task.language, files)
    if fault := _failure(task, run, "The project's suite"):
        return fault
    before, solved = (run_suite(task.language, f) for f in (task.files, task.solved))
    kept = solved.passed & (before.passed | before.failures.keys())
    if lost := sorted(kept - run.passed):
        return f"These tests are gone or skipped: {lost}."
    for number, mutant in enumerate(task.mutants, 1):
        if not _failure(task, run_suite(task.language, files | mutant), "The mutant"):
            return f"The tests don't notice mutant {number}."
    return None


def _failure(task: Task, run: SuiteRun, subject: str) -> str | None:
    for name, message in run.failures.items():
        if name not in task.still_failing:
            return f"{subject} fails in {name}: {' '.join(message.split())[:300]}"
    return None if run.passed else f"{subject} ran no test."


def _is_test(path: str) -> bool:
    return any(fnmatch(PurePosixPath(path).name, pattern) for pattern in TEST_NAMES)


def _run_pytest(sandbox: Sandbox) -> SuiteRun:
    report = sandbox.run_tests(timeout=SECONDS)
    results = [(test.id.partition("::")[2], test) for test in report.results.values()]
    failures = {error.path: error.failure.message for error in report.collection_errors}
    failures |= {name: test.failure.message for name, test in results if test.failure}
    if report.ending is not Ending.FINISHED:
        failures["pytest"] = report.reason
    passed = frozenset(name for name, test in results if test.outcome is Outcome.PASSED)
    return SuiteRun(passed, failures)


def _run_node(sandbox: Sandbox) -> SuiteRun:
    report = sandbox.run_command("node --test --test-reporter=tap", timeout=SECONDS)
    passed = re.findall(r"^ *ok \d+ - ([^#\n]+)$", report.output, re.MULTILINE)
    failed = r"^ *not ok \d+ - ([^\n]+)\n.*?(error:.*?)^ *(?:code:|\.\.\.$)"
    failures = dict(re.findall(failed, report.output, re.MULTILINE | re.DOTALL))
    if report.exit_code != 0 and not failures:
        failures["node"] = report.reason or report.output
    return SuiteRun(frozenset(passed), failures)
