"""Makes the two sets of tasks from a file in HumanEval's format.

One has five kinds of planted bug. Each changes one spot, and leaves the rest of the text alone.
"""

import ast
import gzip
import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path

from agent import AgentError, syntax
from agent.sandbox import Sandbox

SETS = ("mend", "write")
SOURCE, TESTS = "solution.py", "test_solution.py"
CHECK_SECONDS = 5.0
Change = tuple[ast.expr | ast.stmt, str]  # a node, and the text that takes its place

SWAPS: dict[type[ast.AST], type[ast.AST]] = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mult,
    ast.Mod: ast.FloorDiv,
    ast.And: ast.Or,
    ast.Or: ast.And,
    ast.Lt: ast.Gt,
    ast.Gt: ast.Lt,
    ast.LtE: ast.GtE,
    ast.GtE: ast.LtE,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
}
BOUNDS: dict[type[ast.AST], type[ast.AST]] = {
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
}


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
        for kind in chance.sample(list(KINDS), len(KINDS)):
            buggy = variants(solution, problem.entry_point, kind)
            for source in chance.sample(buggy, len(buggy)):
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


def variants(text: str, name: str, kind: str) -> list[str]:
    """Returns a text for each way to plant a bug of `kind` in the top-level function `name`."""
    functions = (node for node in syntax.parse(text).body if isinstance(node, syntax.Function))
    function = {node.name: node for node in functions}[name]
    planted = (_replaced(text, node, code) for node, code in KINDS[kind](function))
    return [new for new in dict.fromkeys(planted) if new != text and syntax.tree_of(new)]


def _swapped_operator(function: syntax.Function) -> Iterator[Change]:
    return _other_operators(function, SWAPS)


def _off_by_one(function: syntax.Function) -> Iterator[Change]:
    for node in _nodes(function):
        if isinstance(node, ast.Constant) and type(node.value) is int:
            yield node, str(node.value + 1)
            if node.value > 0:
                yield node, str(node.value - 1)
    yield from _other_operators(function, BOUNDS)


def _wrong_variable(function: syntax.Function) -> Iterator[Change]:
    names = [node for node in _nodes(function) if isinstance(node, ast.Name)]
    born = {argument.arg: 0 for argument in function.args.args}
    for node in sorted(names, key=lambda node: node.lineno):
        if isinstance(node.ctx, ast.Store):
            born.setdefault(node.id, node.lineno)
    for node in names:
        if isinstance(node.ctx, ast.Load) and node.id in born:
            yield from ((node, other) for other, line in born.items() if line < node.lineno)


def _negated_condition(function: syntax.Function) -> Iterator[Change]:
    for node in _nodes(function):
        tests = [node.test] if isinstance(node, ast.If | ast.While | ast.IfExp) else []
        for test in node.ifs if isinstance(node, ast.comprehension) else tests:
            if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
                yield test, ast.unparse(test.operand)
            else:
                yield test, ast.unparse(ast.UnaryOp(ast.Not(), test))


def _dropped_statement(function: syntax.Function) -> Iterator[Change]:
    """Yields statements to drop, but never a block's only one, whose `pass` would mark the spot."""
    simple = ast.Assign | ast.AugAssign | ast.Expr | ast.Return | ast.Break | ast.Continue
    for node in ast.walk(function):
        for block in (getattr(node, "body", None), getattr(node, "orelse", None)):
            if isinstance(block, list):
                code = [inner for inner in block if inner is not syntax.docstring(function)]
                yield from ((inner, "") for inner in code if code[1:] and isinstance(inner, simple))


KINDS: dict[str, Callable[[syntax.Function], Iterator[Change]]] = {
    "swapped operator": _swapped_operator,
    "off by one": _off_by_one,
    "wrong variable": _wrong_variable,
    "negated condition": _negated_condition,
    "dropped statement": _dropped_statement,
}


def _nodes(function: syntax.Function) -> Iterator[ast.AST]:
    """Yields the nodes of a function's body outside f-strings, where 3.11 has no positions."""
    nodes = [inner for node in function.body for inner in ast.walk(node)]
    quoted = {i for node in nodes if isinstance(node, ast.JoinedStr) for i in ast.walk(node)}
    return (node for node in nodes if node not in quoted)


def _other_operators(
    function: syntax.Function, table: dict[type[ast.AST], type[ast.AST]]
) -> Iterator[Change]:
    for node in _nodes(function):
        if isinstance(node, ast.BinOp | ast.BoolOp | ast.AugAssign) and type(node.op) in table:
            fields = {**dict(ast.iter_fields(node)), "op": table[type(node.op)]()}
            yield node, ast.unparse(type(node)(**fields))
        elif isinstance(node, ast.Compare) and type(node.ops[0]) in table:
            fields = {**dict(ast.iter_fields(node))}
            fields["ops"] = [table[type(node.ops[0])](), *node.ops[1:]]
            yield node, ast.unparse(ast.Compare(**fields))


def _replaced(text: str, node: ast.expr | ast.stmt, code: str) -> str:
    lines = text.encode().split(b"\n")  # columns count bytes
    first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
    line = lines[first][: node.col_offset] + code.encode() + lines[last][node.end_col_offset :]
    lines[first : last + 1] = [line] if line.strip() else []
    return b"\n".join(lines).decode()
