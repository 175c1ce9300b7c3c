"""A set of token ids as packed bits, which is how a mask travels from a grammar to a kernel."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray


class TokenSet:
    """Token `i` is bit `i % 8` of byte `i // 8`, as in llguidance's masks and in sample.cuh."""

    def __init__(self, bits: bytes = b"") -> None:
        self._bits = bits.rstrip(b"\0")

    @classmethod
    def of(cls, tokens: Iterable[int]) -> "TokenSet":
        flags = np.bincount(np.fromiter(tokens, np.int64)) > 0
        return cls(np.packbits(flags, bitorder="little").tobytes())

    @property
    def end(self) -> int:
        """One more than the largest id, or 0 for an empty set."""
        return 8 * (len(self._bits) - 1) + self._bits[-1].bit_length() if self._bits else 0

    def words(self, vocab: int) -> bytes:
        """Returns a bit for each token of the vocabulary, in whole 32-bit words."""
        return self._bits.ljust(-(-vocab // 32) * 4, b"\0")

    def flags(self, vocab: int) -> NDArray[np.bool_]:
        """Returns a boolean for each token of the vocabulary."""
        bits = np.frombuffer(self.words(vocab), np.uint8)
        return np.unpackbits(bits, count=vocab, bitorder="little").view(np.bool_)

    def __contains__(self, token: int) -> bool:
        return 0 <= token < 8 * len(self._bits) and bool(self._bits[token // 8] >> token % 8 & 1)

    def __iter__(self) -> Iterator[int]:
        return iter(np.flatnonzero(self.flags(self.end)).tolist())

    def __len__(self) -> int:
        return int.from_bytes(self._bits).bit_count()

    def __bool__(self) -> bool:
        return bool(self._bits)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TokenSet) and self._bits == other._bits

    def __hash__(self) -> int:
        return hash(self._bits)


NO_TOKENS = TokenSet()
