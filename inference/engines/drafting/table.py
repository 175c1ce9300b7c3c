"""The draft table: what most often follows the last one to four tokens in public code.

It is a hash table with no probing, so that the kernel (draft.cuh) reads every order at once.
A slot holds its context's hash and then the likeliest followers, each a share above a token.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

ORDERS = 4  # the longest context, in tokens
FOLLOWERS = 7  # in a slot, which makes it 32 bytes
TOKEN_BITS = 19
TOKEN_MASK = (1 << TOKEN_BITS) - 1
WHOLE = 1024  # the shares of a context's followers add up to this or less
HASH_FACTOR = 0x9E3779B1

Hashes = TypeVar("Hashes", int, NDArray[Any])


def extended(hashed: Hashes, earlier_token: Hashes) -> Hashes:
    """Returns the 32-bit hash of a context that is one token longer. The empty one's is 0."""
    mixed = (hashed + earlier_token + 1) * HASH_FACTOR & 0xFFFFFFFF
    return mixed ^ mixed >> 15


class DraftTable:
    def __init__(self, stored: bytes, vocab: int) -> None:
        """Drops the followers that a model with `vocab` tokens lacks."""
        self.slots = np.frombuffer(stored, np.uint32).reshape(-1, 1 + FOLLOWERS).copy()
        for followers in self.slots.T[1:]:
            followers[followers & TOKEN_MASK >= vocab] = 0
        self._words = self.slots.ravel().data  # indexing this makes plain integers, quickly

    def followers(self, context: Sequence[int]) -> dict[int, int]:
        """Returns each follower's share, after the longest ending of `context` that is known."""
        hashed, found = 0, None
        for token in context[: -ORDERS - 1 : -1]:
            hashed = extended(hashed, token)
            start = (hashed * len(self.slots) >> 32) * (1 + FOLLOWERS)
            if self._words[start] == hashed:
                found = start + 1
        words = () if found is None else self._words[found : found + FOLLOWERS]
        return {word & TOKEN_MASK: word >> TOKEN_BITS for word in words if word}
