"""Adds the imports that small models forget, since they see one function and not its file."""

import ast
import re
import sys

from agent import syntax
from agent.edits.splice import add_preamble
from agent.task import Task
from agent.workspace.version import Version, is_test


def import_modules(code: str, text: str) -> str:
    """Those of the standard library that the new code in the file's text uses."""
    modules = set(re.findall(r"(?<![\w.])(\w+)\.\w", code)) & {*sys.stdlib_module_names, "pytest"}
    doubtful = {name for name in modules if not re.search(rf"\bimport {name}\b", text)}
    names = sorted(doubtful & _unbound(text)) if doubtful else []
    return add_preamble(text, [f"import {name}\n" for name in names])


def import_subjects(version: Version, path: str, text: str, task: Task) -> str:
    """Into a test file: the functions and classes that the task names."""
    statements = []
    for name in sorted(task.names & _unbound(text)):
        definition = re.compile(rf"(?m)^(?:async def|def|class) {name}\b")
        homes = (p for p in version.editable if p.endswith(".py") and not is_test(p) and p != path)
        if home := next((p for p in homes if definition.search(version.text(p))), None):
            statements.append(f"from {_module_name(home, version)} import {name}\n")
    return add_preamble(text, statements)


def _unbound(text: str) -> set[str]:
    """The names that a file reads and gives no value anywhere, unless it imports `*`."""
    tree, read, bound = syntax.tree_of(text), set[str](), set[str]()
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.arg):
            bound.add(node.arg)
        elif isinstance(node, syntax.Definition | ast.ExceptHandler | ast.MatchAs) and node.name:
            bound.add(node.name)
    return set() if "*" in bound else read - bound


def _module_name(path: str, version: Version) -> str:
    folders = path.split("/")[:-1]
    marked = (
        n for n in range(len(folders)) if "/".join([*folders[: n + 1], "__init__.py"]) in version
    )
    top = next(marked, int(folders[:1] == ["src"]))
    return ".".join(path.removesuffix(".py").removesuffix("/__init__").split("/")[top:])
