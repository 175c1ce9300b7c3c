"""Adds the imports that small models forget, since they see one function and not its file."""

import ast
import re
import sys
import textwrap

from agent import syntax
from agent.edits.splice import add_preamble
from agent.workspace.code.imports import add_missing_imports, undefined_names
from agent.workspace.version import Version

# A statement at the top level, in Python or JavaScript.
_IMPORT = re.compile(
    r"(?m)^(?:from \S+ import \([^)]*\)|from \S+ import .*|import [^\n{]*\{[^}]*\}.*|import .*"
    r"|(?:const|let|var) (?:\{[^}]*\}|[\w$]+) = require\(.*)"
)


def import_modules(code: str, text: str) -> str:
    """Returns `text` with imports for the standard modules, and pytest, that `code` uses."""
    modules = set(re.findall(r"(?<![\w.])(\w+)\.\w", code)) & {*sys.stdlib_module_names, "pytest"}
    doubtful = {name for name in modules if not re.search(rf"\bimport {name}\b", text)}
    names = sorted(doubtful & _unbound(text)) if doubtful else []
    return add_preamble(text, [f"import {name}\n" for name in names])


def with_needed_imports(version: Version, path: str, before: str, reply: str) -> Version:
    """Imports what the file's new code lacks: from the project if it can, else as the reply did."""
    version = add_missing_imports(version, path, before)
    text = version.text(path)
    for statement in _IMPORT.findall(textwrap.dedent(reply)):
        if undefined_names(path, text).intersection(re.findall(r"[\w$]+", statement)):
            if path.endswith(".py"):
                text = add_preamble(text, [f"{statement}\n"])
            else:
                at = max((found.end() + 1 for found in _IMPORT.finditer(text)), default=0)
                text = f"{text[:at]}{statement}\n{text[at:]}"
    return version.with_text(path, text)


def is_import(line: str) -> bool:
    return bool(_IMPORT.match(line))


def without_imports(code: str) -> str:
    return _IMPORT.sub("", code)


def _unbound(text: str) -> set[str]:
    """Returns the names that a file reads and never binds, or none if it imports `*`."""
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
