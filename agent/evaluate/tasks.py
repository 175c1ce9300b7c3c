"""Makes the two sets of tasks from a file in HumanEval's format."""

import gzip
import json
import random
from dataclasses import dataclass, fields
from pathlib import Path

from agent import AgentError
from agent.evaluate import bugs
from agent.sandbox import Sandbox

SETS = ("mend", "write")
SOURCE, TESTS = "solution.py", "test_solution.py"
CHECK_SECONDS = 5.0


@dataclass(frozen=True)
class Problem:
    task_id: str
    prompt: str
    entry_point: str
    canonical_solution: str
    test: str

    def files(self, source: str) -> dict[str, str]:
        call = f"def test_{self.entry_point}():\n    check({self.entry_point})\n"
        imports = f"from solution import *\nfrom solution import {self.entry_point}\n"
        return {SOURCE: source, TESTS: f"{imports}\n{self.test}\n\n{call}"}


@dataclass(frozen=True)
class Case:
    files: dict[str, str]
    bug: str = ""  # its kind


def read_problems(path: Path, seed: int) -> list[Problem]:
    """Returns the problems shuffled by `seed`, so a longer run begins with a shorter one's."""
    try:
        data = path.read_bytes()
        text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode("utf-8-sig")
    except (OSError, EOFError, UnicodeError) as error:
        raise AgentError(f"{path} can't be read: {error}.") from None
    lines = enumerate(text.split("\n"), start=1)
    problems = [_problem(path, number, line) for number, line in lines if line.strip()]
    if not problems:
        raise AgentError(f"{path} has no tasks.")
    random.Random(seed).shuffle(problems)
    return problems


def make_case(problem: Problem, which: str, seed: int) -> Case | None:
    """Returns a task, or None if the problem's solution fails its tests or they catch no bug."""
    solution = problem.prompt + problem.canonical_solution
    files = {path: text.encode() for path, text in problem.files(solution).items()}
    with Sandbox(files) as sandbox:
        if not sandbox.run_tests(timeout=CHECK_SECONDS * 4).passed:
            return None
        if which == "write":
            stub = f"{problem.prompt.rstrip()}\n    raise NotImplementedError\n"
            return Case(problem.files(stub))
        chance = random.Random(f"{seed} {problem.task_id}")
        for kind in chance.sample(list(bugs.KINDS), len(bugs.KINDS)):
            variants = bugs.variants(solution, problem.entry_point, kind)
            for source in chance.sample(variants, len(variants)):
                if not sandbox.run_tests({SOURCE: source.encode()}, timeout=CHECK_SECONDS).passed:
                    return Case(problem.files(source), kind)
    return None


def _problem(path: Path, number: int, line: str) -> Problem:
    names = [field.name for field in fields(Problem)]
    try:
        row = json.loads(line)
    except ValueError as error:
        raise AgentError(f"Line {number} of {path} isn't JSON: {error}.") from None
    if lacking := [
        n for n in names if not isinstance(row, dict) or not isinstance(row.get(n), str)
    ]:
        raise AgentError(f"Line {number} of {path} has no {', '.join(lacking)}.")
    return Problem(*(row[name] for name in names))
