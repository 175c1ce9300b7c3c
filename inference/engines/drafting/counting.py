"""Makes a draft table from tokenised files, with interpolated absolute discounting.

A pair of context and follower counts once for each file that has it, so that a long table of
constants weighs no more than one line.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inference.engines.drafting.table import (
    FOLLOWERS,
    ORDERS,
    TOKEN_BITS,
    TOKEN_MASK,
    WHOLE,
    extended,
)

SLOTS = 1 << 20
LEAST_COUNT = 2  # a context that is rarer is left out
DISCOUNT = 0.75  # taken from each count, and given to the shorter context's followers
PRIOR = 2  # counts that the shorter context gets besides
SHARDS = 16  # counted one after another, which bounds the memory
FILE_BITS = 32 - TOKEN_BITS

Indices = NDArray[np.intp]
Integers = NDArray[Any]  # uint64, which numpy's stubs lose track of in arithmetic


@dataclass(frozen=True)
class Contexts:
    """Contexts of one length, in the order of their hashes."""

    hashes: Integers
    followers: Integers  # [context, FOLLOWERS]
    shares: NDArray[np.float64]  # the same shape
    worth: NDArray[np.float64]  # about how many more tokens each foresees than its shorter one


def count_table(files: Sequence[NDArray[np.uint32]], slots: int = SLOTS) -> bytes:
    """Returns the table as it is stored. Of the contexts that share a slot, the worthiest stays."""
    gap = np.full(ORDERS, TOKEN_MASK, np.uint32)  # no token, so that no context spans two files
    tokens = np.concatenate([gap, *(part for ids in files for part in (ids, gap))])
    file_ends = np.cumsum([len(ids) + ORDERS for ids in files])
    follows = (tokens[:-1] != TOKEN_MASK) & (tokens[1:] != TOKEN_MASK)
    table, worth = np.zeros((slots, 1 + FOLLOWERS), np.uint32), np.zeros(slots)
    for shard in range(SHARDS):
        places = 1 + np.flatnonzero(follows & (tokens[:-1] % SHARDS == shard))
        for contexts in _each_order(tokens, places, file_ends.searchsorted(places, "right")):
            slot = contexts.hashes * slots >> 32
            np.maximum.at(worth, slot, contexts.worth)
            shares = (contexts.shares * WHOLE).astype(np.uint64)
            words = np.where(shares > 0, shares << TOKEN_BITS | contexts.followers, 0)
            stays = contexts.worth == worth[slot]
            table[slot[stays]] = np.column_stack([contexts.hashes, words])[stays]
    return table.tobytes()


def _each_order(tokens: NDArray[np.uint32], places: Indices, files: Indices) -> Iterator[Contexts]:
    """Counts the followers at `places`, after one token, then two, and so on."""
    hashes, shorter = np.zeros(len(places), np.uint64), None
    tails = tokens[places].astype(np.uint64) << FILE_BITS | files.astype(np.uint64) % 2**FILE_BITS
    for order in range(1, ORDERS + 1):
        longer = extended(hashes, tokens[places - order].astype(np.uint64))
        keys, examples = np.unique(longer << 32 | tails, return_index=True)
        shorter = _contexts(keys >> FILE_BITS, hashes[examples], shorter)
        if not len(shorter.hashes):
            return
        yield shorter
        hashes = longer


def _runs(ordered: Integers) -> tuple[Indices, Indices]:
    """Returns where each run of equal values starts, and its length."""
    _, starts, lengths = np.unique(ordered, return_index=True, return_counts=True)
    return starts, lengths


def _contexts(pairs: Integers, shorter_hashes: Integers, shorter: Contexts | None) -> Contexts:
    """`pairs` are sorted, and each is a context's hash above a follower."""
    examples, counts = _runs(pairs)
    hashes, tokens = pairs[examples] >> TOKEN_BITS, pairs[examples] & TOKEN_MASK
    starts, kinds = _runs(hashes)
    totals = _runs(pairs >> TOKEN_BITS)[1]
    starts, kinds, totals = (each[totals >= LEAST_COUNT] for each in (starts, kinds, totals))
    ranks = np.minimum(np.arange(FOLLOWERS), kinds[:, None] - 1)
    best = np.lexsort((-counts, hashes))[starts[:, None] + ranks]
    shares = (counts[best] - DISCOUNT) / (totals[:, None] + PRIOR) * (ranks == range(FOLLOWERS))
    own = Contexts(hashes[starts], tokens[best], shares, totals * shares.sum(1))
    if shorter is None:
        return own
    rows = shorter.hashes.searchsorted(shorter_hashes[examples[starts]])
    rows = np.minimum(rows, len(shorter.hashes) - 1)  # two contexts can share a hash
    left = (PRIOR + DISCOUNT * kinds) / (totals + PRIOR)
    return _blended(own, totals, shorter.followers[rows], shorter.shares[rows], left)


def _blended(
    own: Contexts,
    totals: Indices,
    followers: Integers,
    shares: NDArray[np.float64],
    left: NDArray[np.float64],
) -> Contexts:
    """Gives the share that each context has `left` to the followers of its shorter one."""
    same = (own.followers[:, :, None] == followers[:, None, :]) & (own.shares[:, :, None] > 0)
    before = (same * shares[:, None, :]).sum(2)
    mixed = own.shares + before * left[:, None]
    every = np.hstack([own.followers, followers])
    their_shares = np.hstack([mixed, shares * ~same.any(1) * left[:, None]])
    best = np.argsort(-their_shares)[:, :FOLLOWERS]
    worth = (totals - 1) * np.maximum(mixed - before, 0).sum(1)
    picked = np.take_along_axis(every, best, 1), np.take_along_axis(their_shares, best, 1)
    return Contexts(own.hashes, *picked, worth)
