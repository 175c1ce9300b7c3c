"""Compares two versions of a line word by word, since a mistake is often one word."""

import re
from itertools import accumulate

from rapidfuzz.distance import Indel

from agent import limits
from agent.workspace.source import compare

# With the space before it. An operator of several characters is one word.
_WORD = re.compile(r"\s*(?:\w+|(?:\*\*|//|<<|>>|[-+*/%&|^<>=!:])=?|\S)")


def differ(old: str, new: str) -> bool:
    return _words(old) != _words(new)


def unjudged(old: str, new: str, start: int) -> int | None:
    """Returns the column, past `start`, that follows the first word which `new` changes.

    The reply says nothing of the old words from there on. If they are only closing marks, this
    returns None.
    """
    before = _words(old)
    ends = list(accumulate(map(len, before)))[_shared(before, _words(new)) :]
    column = next((end for end in ends if end > start), None)
    return column if column and "".join(before)[column:].strip(" )]}:,'\"") else None


def partly_changed(old: str, new: str) -> list[str]:
    """Returns copies of the old line with one change each: first a single word, then each span."""
    before, after = _words(old), _words(new)
    first = _shared(before, after)
    changes = [(first, first + 1, first, first + 1)] if 0 < first < len(after) else []
    if first or Indel.normalized_similarity(before, after) >= limits.ALIKE:
        changes += [code[1:] for code in compare(before, after) if code[0] != "equal"]
    comment = old[len("".join(before)) :]
    lines = ("".join([*before[:a], *after[c:d], *before[b:], comment]) for a, b, c, d in changes)
    return [line for line in dict.fromkeys(lines) if line not in (old, new)][: limits.PARTIAL_LINES]


def _words(line: str) -> list[str]:
    return _WORD.findall(line.partition("\n")[0].partition("  #")[0])


def _shared(before: list[str], after: list[str]) -> int:
    pairs = enumerate(zip(before, after, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(before), len(after)))
