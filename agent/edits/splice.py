"""Puts new code into a file's text."""

import ast
import re
from collections.abc import Sequence

from agent import syntax
from agent.syntax import Fragment
from agent.workspace.source import split_lines


def replace_lines(text: str, span: range, code: str) -> str:
    """Returns the text with `code` in place of `span`. A missing final newline stays missing."""
    lines = split_lines(_ended(text))
    lines[span.start - 1 : span.stop - 1] = [_ended(code)]
    joined = "".join(lines)
    return joined if text == _ended(text) else joined.removesuffix("\n")


def insert_definition(text: str, line: int, code: str, gap: int = 0) -> str:
    """Inserts `code` before `line`, between `gap` blank lines, by default as many as in PEP 8."""
    if not code:
        return text
    lines = split_lines(text)
    gap = gap or (1 if syntax.indentation(code) else 2)
    above = _blank_lines(lines[: line - 1][::-1], gap)
    below = _blank_lines(lines[line - 1 :], gap)
    return replace_lines(text, range(line, line), above + code + below)


def add_preamble(text: str, statements: Sequence[str]) -> str:
    """Returns the text with the statements added after its docstring and first imports."""
    for statement in statements:
        tree = syntax.tree_of(text)
        if tree is None:
            break
        line = _end_of_imports(tree, text)
        if not statement.startswith(("import ", "from ")):
            text = insert_definition(text, line, statement)
        elif line > 1 and any(isinstance(node, ast.Import | ast.ImportFrom) for node in tree.body):
            text = replace_lines(text, range(line, line), statement)
        else:
            below = _blank_lines(split_lines(text)[line - 1 :], 2)
            text = replace_lines(text, range(line, line), "\n" * (line > 1) + statement + below)
    return text


def restore_docstrings(old: Fragment, new: Fragment, *, also_changed: bool) -> str:
    """Returns the new code with lost docstrings put back, and with `also_changed`, altered ones."""
    lines, originals = list(new.lines), old.definitions()
    for name, node in reversed(new.definitions().items()):
        original = syntax.docstring(originals[name]) if name in originals else None
        written, top = syntax.docstring(node), node.body[0]
        margin = syntax.indentation(lines[syntax.first_line(top) - 1])
        on_own_line = top.col_offset == len(margin)
        if original and on_own_line and (also_changed or not written):
            end = syntax.last_line(top) if written else syntax.first_line(top) - 1
            start = syntax.first_line(top) - 1
            while not written and lines[start - 1].strip()[:1] in ("", "#"):
                start = end = start - 1
            lines[start:end] = [old.source(original, margin)]
    return "".join(lines)


def _end_of_imports(tree: ast.Module, text: str) -> int:
    header = re.match(r"(?:#.*\n)*", text)
    line = header[0].count("\n") + 1 if header else 1
    for node in tree.body:
        if node is not syntax.docstring(tree) and not isinstance(node, ast.Import | ast.ImportFrom):
            break
        line = syntax.last_line(node) + 1
    return line


def _blank_lines(neighbours: list[str], wanted: int) -> str:
    """Returns the newlines to add so that `wanted` blank lines precede the nearest text, if any."""
    present = next((n for n, line in enumerate(neighbours) if line.strip()), wanted)
    return "\n" * max(wanted - present, 0)


def _ended(text: str) -> str:
    return text if not text or text.endswith("\n") else text + "\n"
