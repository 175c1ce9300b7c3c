"""Turns a reply's tokens into the text to send, as they arrive."""

import codecs
from collections.abc import Sequence
from typing import Protocol

from inference.text.healing import Healing
from inference.text.tokenizer import Tokenizer


class Trim(Protocol):
    """A stage that the text streams through. It may hold some back, and may end the reply."""

    ended: bool

    def feed(self, text: str) -> str:
        """The text that is now safe to send."""

    def flush(self) -> str:
        """What it owes of the text that it held back, once something else has ended the reply."""


class Reply:
    """The pieces that it returns join to the same text, however the tokens were grouped."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        end_tokens: frozenset[int],
        trims: Sequence[Trim] = (),
        *,
        healing: Healing | None = None,
        crlf: bool = False,
    ) -> None:
        self._token_bytes = tokenizer.token_bytes
        self._end_tokens = end_tokens
        self._decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        self._trims = trims
        self._healing = healing
        self._crlf = crlf
        self.ended = False  # by an end token or a trim

    @property
    def required(self) -> frozenset[int]:
        """If it holds any tokens, the engine must go on from here with one of them."""
        return self._healing.required if self._healing else frozenset()

    @property
    def retyped(self) -> int:
        """How many of its first tokens only wrote the end of the prompt again."""
        return self._healing.retyped if self._healing else 0

    def feed(self, tokens: Sequence[int]) -> tuple[str, int]:
        """The text to send, and how many of the tokens stand.

        Those past the end don't, nor those from one that strays from what the user has typed.
        """
        text, count = "", 0
        for token in tokens:
            healing = self._healing
            piece = healing.take(token) if healing and healing.tail else self._token_bytes(token)
            if piece is None:
                break
            count += 1
            if token in self._end_tokens:
                self.ended = True
            else:
                text += self._trimmed(self._decode(piece))
            if self.ended:
                break
        return self._with_line_endings(text), count

    def flush(self) -> str:
        """The text that was held back. A character whose last bytes never came is dropped."""
        text = ""
        for trim in self._trims:
            text = trim.feed(text) if text and not trim.ended else ""
            text += "" if trim.ended else trim.flush()
        return self._with_line_endings(text)

    def _trimmed(self, text: str) -> str:
        for trim in self._trims:
            if not text:
                break
            text = trim.feed(text)
            self.ended |= trim.ended
        return text

    def _with_line_endings(self, text: str) -> str:
        return text.replace("\r", "").replace("\n", "\r\n") if self._crlf else text
