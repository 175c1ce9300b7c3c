"""Parses a piece of Python at any indentation, such as a method or the model's reply."""

import ast
import re
from collections.abc import Iterator

from agent import syntax
from agent.workspace.source import split_lines


class Fragment:
    def __init__(self, text: str) -> None:
        """Parses the text, or raises `SyntaxError`."""
        self.lines = split_lines(text if text.endswith("\n") else text + "\n")
        code = next((line for line in self.lines if line.strip()[:1] not in ("", "#")), "")
        if syntax.indentation(code):
            tree = ast.increment_lineno(syntax.parse("if 1:\n" + text), -1)
            self.body = [*tree.body[0].body, *tree.body[1:]]  # type: ignore[attr-defined]
        else:
            self.body = syntax.parse(text).body

    def source(self, node: ast.stmt, margin: str = "") -> str:
        """Returns a statement's lines, with the comments that end its body, at `margin`."""
        start, end = syntax.first_line(node) - 1, syntax.last_line(node)
        old = syntax.indentation(self.lines[start])
        ending = re.match(rf"(?:\s*^{old}[ \t]+#.*\n)*", "".join(self.lines[end:]), re.MULTILINE)
        lines = self.lines[start : end + (ending[0].count("\n") if ending else 0)]
        return "".join(
            margin + line.removeprefix(old) if line.strip() and line.startswith(old) else line
            for line in lines
        )

    def definitions(self) -> dict[str, syntax.Definition]:
        """Returns the functions, classes and methods, by their qualified names."""
        return dict(_definitions(self.body, ""))

    def walk(self) -> Iterator[ast.AST]:
        return (inner for node in self.body for inner in ast.walk(node))


def bound_names(node: ast.stmt) -> set[str]:
    """Returns the names that a definition, an import or an assignment binds in its scope."""
    if isinstance(node, syntax.Definition):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in node.names}
    if isinstance(node, ast.Assign | ast.AnnAssign):
        names = (inner for inner in ast.walk(node) if isinstance(inner, ast.Name))
        return {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return set()


def used_names(node: ast.AST) -> set[str]:
    return {
        inner.id if isinstance(inner, ast.Name) else inner.attr
        for inner in ast.walk(node)
        if isinstance(inner, ast.Name | ast.Attribute)
    }


def _definitions(body: list[ast.stmt], owner: str) -> Iterator[tuple[str, syntax.Definition]]:
    for node in body:
        if isinstance(node, syntax.Definition):
            yield owner + node.name, node
        if isinstance(node, ast.ClassDef):
            yield from _definitions(node.body, f"{owner}{node.name}.")
