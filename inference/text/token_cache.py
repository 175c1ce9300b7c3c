"""Keeps recent files tokenised, so that after an edit only the changed tail is tokenised again."""

import re

from inference import limits
from inference.text.lru import LruCache
from inference.text.tokenizer import Tokenizer

# No token spans the end of this match, and what is on one side has no effect on the other.
_LAST_SEAM = re.compile(r".*(?:\S(?= )|[A-Za-z0-9](?=\n))", re.DOTALL)
_BLOCK = 4096  # characters that are compared at once
_Entry = tuple[str, tuple[int, ...]]  # a text and its ids


class TokenCache:
    """Caches ids for each owner apart, since a quick answer would tell what another had sent."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._texts = LruCache[tuple[str, ...], _Entry](limits.CACHED_CHARACTERS)

    def encode(self, text: str, owner: str, *name: str) -> tuple[int, ...]:
        """Returns the text's ids, reusing those of this owner's last text under this name."""
        key = (owner, *name)
        old, tokens = self._texts.get(key) or ("", ())
        if text != old:
            tokens = self._revise(old, tokens, text)
        size = len(text) + sum(map(len, key)) + 64  # so that empty texts can't pile up
        self._texts.put(key, (text, tokens), size)
        return tokens

    def _revise(self, old: str, tokens: tuple[int, ...], text: str) -> tuple[int, ...]:
        seam = _LAST_SEAM.match(text, 0, _shared_length(old, text))
        if seam and (kept := self._tokens_before(tokens, old[seam.end() :].encode())):
            return tokens[:kept] + tuple(self._tokenizer.encode_continuation(text[seam.end() :]))
        return tuple(self._tokenizer.encode(text))

    def _tokens_before(self, tokens: tuple[int, ...], tail: bytes) -> int:
        """Counts the tokens before those that spell the tail, or gives 0 if none do (after NFC)."""
        count, end = len(tokens), len(tail)
        while end and count:
            count -= 1
            piece = self._tokenizer.token_bytes(tokens[count])
            if not tail.endswith(piece, 0, end):
                return 0
            end -= len(piece)
        return count


def _shared_length(first: str, second: str) -> int:
    length, step, most = 0, _BLOCK, min(len(first), len(second))
    while step:
        if length + step <= most and second.startswith(first[length : length + step], length):
            length += step
        else:
            step //= 2
    return length
