"""Reads Python without running it."""

import ast
import warnings
from functools import lru_cache

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef


def parse(text: str) -> ast.Module:
    """Returns the text's syntax tree. Whatever is wrong with the text raises `SyntaxError`."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about escapes in the user's strings
            return ast.parse(text)
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error) or "too deeply nested") from None


@lru_cache(maxsize=16)
def tree_of(text: str) -> ast.Module | None:
    """Returns the text's tree, or None if it doesn't parse. Trees are cached: never change one."""
    try:
        return parse(text)
    except SyntaxError:
        return None


def first_line(node: ast.stmt) -> int:
    """Returns the line on which a statement or its first decorator begins, counting from 1."""
    decorators = node.decorator_list if isinstance(node, Definition) else []
    return decorators[0].lineno if decorators else node.lineno


def last_line(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno


def docstring(node: Definition | ast.Module) -> ast.stmt | None:
    return node.body[0] if ast.get_docstring(node, clean=False) is not None else None


def is_stub(function: Function) -> bool:
    """Returns whether a function's body is only a placeholder, such as `pass` or `...`."""
    return all(map(_is_filler, function.body[bool(docstring(function)) :]))


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _is_filler(node: ast.stmt) -> bool:
    if isinstance(node, ast.Raise):
        return "NotImplemented" in ast.unparse(node)
    constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return constant or isinstance(node, ast.Pass)
