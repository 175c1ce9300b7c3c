"""Tells when two texts are the same code, whatever their layout and comments."""

import ast
import hashlib
from functools import lru_cache

from agent import syntax
from agent.edits.fragment import Fragment
from agent.edits.outline import outline
from agent.workspace.source import EMPTY, common_ends, split_lines
from agent.workspace.version import Version


def fingerprint(version: Version) -> frozenset[tuple[str, bytes]]:
    """Equal for versions that make the same change to the project. Empty if they make none."""
    changes = (
        (path, difference(path, version.sources.get(path, EMPTY).text, text))
        for path, text in version.edited.items()
    )
    return frozenset((path, change) for path, change in changes if change)


@lru_cache(maxsize=32)
def difference(path: str, old: str, new: str) -> bytes:
    """A digest of what changed, or nothing if the texts are as good as the same."""
    if path.endswith(".py"):
        # Only the functions that differ are parsed, if they can be: a long file takes a while.
        for start, before, after in (_changed_parts(path, old, new), (0, old, new)):
            try:
                return _digest(start, _shape(before), _shape(after))
            except (SyntaxError, RecursionError):
                continue
    before, after = ("\n".join(map(str.rstrip, text.strip().split("\n"))) for text in (old, new))
    return _digest(0, before, after)


def _changed_parts(path: str, old: str, new: str) -> tuple[int, str, str]:
    before, after = split_lines(old), split_lines(new)
    head, tail = common_ends(before, after)
    first, last = head, len(before) - tail + 1  # the unchanged lines on each side, from 1
    for part in outline(path, old):
        if part.lines.start <= last and part.lines.stop > first:
            head = min(head, part.lines.start - 1)
            tail = min(tail, len(before) - part.lines.stop + 1)
    old, new = ("".join(lines[head : len(lines) - tail]) for lines in (before, after))
    return head, old, new


def _shape(code: str) -> str:
    fragment = Fragment(code)
    margins = (syntax.indentation(fragment.lines[node.lineno - 1]) for node in fragment.body)
    return "".join(m + ast.dump(node) for m, node in zip(margins, fragment.body, strict=True))


def _digest(start: int, before: str, after: str) -> bytes:
    return b"" if before == after else hashlib.sha256(f"{start} {before} {after}".encode()).digest()
