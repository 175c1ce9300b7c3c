"""Finds what two sequences have in common, in time and memory that grow with their length."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from rapidfuzz.distance import Indel

# The search takes a bit for each pair of items, so longer sequences are cut into pieces this long.
PIECE = 8192

Block = tuple[int, int, int]  # where it starts in the old and in the new, and its length


def matching_blocks(old: Sequence[str], new: Sequence[str]) -> list[Block]:
    """Returns the common stretches in order. Up to `PIECE` items, the match is the longest."""
    numbers: dict[str, int] = {}  # the library compares strings by their hashes
    before, after = ([numbers.setdefault(x, len(numbers)) for x in side] for side in (old, new))
    cuts = [(0, 0), *_landmarks(before, after), (len(old), len(new))]
    blocks = [
        (start + a, first + b, size)
        for (start, first), (end, last) in pairwise(_short_steps(cuts))
        for a, b, size in _search(before[start:end], after[first:last])
    ]
    return _joined(blocks, before, after)


def _search(old: list[int], new: list[int]) -> list[Block]:
    return [(m.a, m.b, m.size) for m in Indel.editops(old, new).as_matching_blocks() if m.size]


def _landmarks(old: list[int], new: list[int]) -> list[tuple[int, int]]:
    """Returns places to cut at: items that each side has once, and that keep their order."""
    if len(old) * len(new) <= PIECE**2:
        return []
    in_old, in_new = Counter(old), Counter(new)
    single = [at for at, item in enumerate(old) if in_old[item] == in_new[item] == 1]
    old_places = single[:: len(single) // PIECE + 1]
    chosen = {old[at] for at in old_places}
    new_places = [at for at, item in enumerate(new) if item in chosen]
    kept = _search([old[at] for at in old_places], [new[at] for at in new_places])
    return [(old_places[a + n], new_places[b + n]) for a, b, size in kept for n in range(size)]


def _short_steps(cuts: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Yields the cuts, with more at even distances wherever two are too far apart."""
    for (start, first), (end, last) in pairwise(cuts):
        steps = math.ceil(math.sqrt((end - start) * (last - first)) / PIECE) or 1
        for step in range(steps):
            yield start + (end - start) * step // steps, first + (last - first) * step // steps
    yield cuts[-1]


def _joined(blocks: list[Block], old: list[int], new: list[int]) -> list[Block]:
    """Moves each block up to the next one, if its items stand there too.

    The search matches a blank line with the first that fits, which can split one addition in two.
    """
    joined = [(len(old), len(new), 0)]
    for start, first, size in reversed(blocks):
        end, last, following = joined[-1]
        if old[start : start + size] == old[end - size : end] == new[last - size : last]:
            joined[-1] = (end - size, last - size, size + following)
        else:
            joined.append((start, first, size))
    return [block for block in reversed(joined) if block[2]]
