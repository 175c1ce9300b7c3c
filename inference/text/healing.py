"""Token healing repairs the token that the cursor splits.

A prompt that ends in ` ret` tells the model that the word is not ` return`, which would have been
one token. So the prompt's last tokens are taken back, and the reply must begin by writing them
again, alone or as the start of a longer token.
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache

from inference.engines.token_set import NO_TOKENS, TokenSet
from inference.text.tokenizer import Tokenizer

MOST_TAKEN_BACK = 3  # tokens
CACHED_TAILS = 256

Tokens = tuple[int, ...]


class TokenHealer:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._ids = sorted(range(tokenizer.largest_text_token + 1), key=tokenizer.token_bytes)
        self._pieces = list(map(tokenizer.token_bytes, self._ids))
        # A set may hold half the vocabulary, and the commonest tails come again and again.
        self.choices = lru_cache(CACHED_TAILS)(self._choices)

    def split(self, prompt: Tokens) -> tuple[Tokens, Tokens]:
        """Returns the prompt that stays, and the longest tail that could begin a longer token."""
        kept, end = prompt[:-MOST_TAKEN_BACK], prompt[-MOST_TAKEN_BACK:]
        end, indented = self._as_if_code_followed(end)
        for start in range(len(end) - 1 if indented else 0, len(end)):
            tail = end[start:]
            if all(map(self._tokenizer.token_bytes, tail)) and len(self.choices(tail)) > 1:
                return kept + end[:start], tail
        return kept + end, ()

    def spell(self, tokens: Sequence[int]) -> bytes:
        return b"".join(map(self._tokenizer.token_bytes, tokens))

    def _choices(self, tail: Tokens) -> TokenSet:
        """Returns the tokens that cover the whole tail, and the tail's own first token.

        No other shorter one is allowed: it would lead to a spelling that the model has never seen.
        """
        text = self.spell(tail)
        start, stop = (bisect_left(self._pieces, bound) for bound in (text, text + b"\xff"))
        return TokenSet.of([tail[0], *self._ids[start:stop]])

    def _as_if_code_followed(self, end: Tokens) -> tuple[Tokens, bool]:
        """Splits trailing white space as it would be before a word, which takes the last blank.

        Also returns whether it ends in such a blank. The indentation before that then stays as
        typed.
        """
        start = len(end)
        while start and self._tokenizer.token_bytes(end[start - 1]).isspace():
            start -= 1
        space = self.spell(end[start:])
        if not space:
            return end, False
        encode = self._tokenizer.encode_continuation
        *before, word = encode(f"{space.decode()}x")
        blank = self._tokenizer.token_bytes(word)[:-1].decode()
        tokens = (*before, *(encode(blank) if blank else ()))
        if self.spell(tokens) != space:
            return end, False
        return end[:start] + tokens, space.endswith((b" ", b"\t"))


class HealingConstraint:
    """The Constraint that holds a reply to the tail, until it has written that again."""

    def __init__(self, healer: TokenHealer, tail: Tokens) -> None:
        self._healer = healer
        self.tail = tail  # what is still to be written

    def allowed(self) -> TokenSet:
        return self._healer.choices(self.tail) if self.tail else NO_TOKENS

    def forced(self) -> Sequence[int]:
        return ()

    def advance(self, token: int) -> bool:
        if self.tail and token not in self.allowed():
            return False
        self.tail = self.tail[1:] if self.tail[:1] == (token,) else ()
        return True
