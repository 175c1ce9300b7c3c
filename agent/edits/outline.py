"""Divides a file into the parts that the model rewrites one at a time."""

import ast
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from agent import limits, syntax
from agent.workspace.source import split_lines

Kind = Literal["function", "block", "file", "new"]


@dataclass(frozen=True)
class Location:
    """Names a part of a file, and not its lines, so that it stays valid after other edits."""

    path: str
    kind: Kind
    name: str = ""  # such as `Cart.total`; of a new part, the name that it must define, if known
    reason: str = field(default="", compare=False)

    @property
    def owner(self) -> str:
        """The class of a method."""
        return self.name.rpartition(".")[0]

    @property
    def short_name(self) -> str:
        return _short(self.name)

    def __str__(self) -> str:
        if self.kind == "new":
            return f"a new {self.name} in {self.path}" if self.name else f"new code in {self.path}"
        return f"{self.name} in {self.path}" if self.name else self.path


@dataclass(frozen=True)
class Part:
    kind: Kind
    name: str
    lines: range  # from 1. A new part has none, and starts where it is to go
    node: syntax.Function | None = None
    margin: str = ""

    @property
    def short_name(self) -> str:
        return _short(self.name)

    @property
    def is_stub(self) -> bool:
        return self.node is not None and syntax.is_stub(self.node)

    def of(self, text: str) -> str:
        return "".join(split_lines(text)[self.lines.start - 1 : self.lines.stop - 1])


@lru_cache(maxsize=64)
def outline(path: str, text: str) -> tuple[Part, ...]:
    """Returns a file's functions and methods, and the blocks between. Only Python has functions."""
    lines = split_lines(text)
    tree = syntax.tree_of(text) if path.endswith(".py") else None
    if tree is None:
        starts = range(1, len(lines) + 1, limits.BLOCK_LINES)
        spans = (range(n, min(n + limits.BLOCK_LINES, len(lines) + 1)) for n in starts)
        return tuple(Part("block", f"the text from line {span.start}", span) for span in spans)
    parts, seen = [], Counter[str]()
    for name, span, node in _scope(tree.body, ""):
        seen[name] += 1
        name += f" ({seen[name]})" if seen[name] > 1 else ""  # noqa: PLW2901
        margin = syntax.indentation(lines[span.start - 1])
        parts.append(Part("function" if node else "block", name, span, node, margin))
    return tuple(parts)


def locate(location: Location, text: str) -> Part | None:
    if location.kind == "file":
        return Part("file", "", range(1, len(split_lines(text)) + 1))
    if location.kind == "new":
        return _room_for(location.name, text)
    return next((part for part in outline(location.path, text) if part.name == location.name), None)


def part_at(path: str, text: str, line: int) -> Part | None:
    return next((part for part in outline(path, text) if line in part.lines), None)


def _short(name: str) -> str:
    """Returns a name without its class, and without the number that tells namesakes apart."""
    return name.rpartition(".")[2].partition(" ")[0]


def _scope(body: list[ast.stmt], owner: str) -> Iterator[tuple[str, range, syntax.Function | None]]:
    block_name = f"the body of {owner.removesuffix('.')}" if owner else "the top level"
    block = range(0)
    for node in body:
        span = range(syntax.first_line(node), syntax.last_line(node) + 1)
        divides = isinstance(node, syntax.Definition) or _holds_functions(node)
        if block and (divides or span.stop - block.start > limits.BLOCK_LINES):
            yield block_name, block, None
            block = range(0)
        if isinstance(node, syntax.Function):
            yield owner + node.name, span, node
        elif isinstance(node, ast.ClassDef):
            yield from _scope(node.body, f"{owner}{node.name}.")
        elif divides:
            yield from (part for branch in _branches(node) for part in _scope(branch, owner))
        else:
            block = range(block.start if block else span.start, span.stop)
    if block:
        yield block_name, block, None


def _holds_functions(node: ast.stmt) -> bool:
    """Returns whether an `if` or a `try` holds definitions, as `if WINDOWS:` often does."""
    return any(isinstance(inner, syntax.Definition) for body in _branches(node) for inner in body)


def _branches(node: ast.AST) -> list[list[ast.stmt]]:
    if not isinstance(node, ast.If | ast.Try):
        return []
    handlers = node.handlers if isinstance(node, ast.Try) else []
    return [node.body, *(handler.body for handler in handlers), node.orelse]


def _room_for(name: str, text: str) -> Part:
    """Places a new definition at the end of its class or file, but above code that needs it."""
    lines = split_lines(text)
    tree = syntax.tree_of(text)
    owner, _, short_name = name.rpartition(".")
    for node in tree.body if tree else ():
        if isinstance(node, ast.ClassDef) and node.name == owner:
            end = syntax.last_line(node) + 1
            margin = syntax.indentation(lines[syntax.first_line(node.body[-1]) - 1])
            return Part("new", name, range(end, end), margin=margin)
        if not owner and not isinstance(node, syntax.Definition):
            used = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
            if short_name in used or (isinstance(node, ast.If) and "__name__" in used):
                return Part("new", name, range(node.lineno, node.lineno))
    return Part("new", name, range(len(lines) + 1, len(lines) + 1))
