"""Turns a reply's tokens into the text to send, as they arrive."""

import codecs
from collections.abc import Sequence
from typing import Protocol

from inference.events import CallDelta, FinishReason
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
        typed: int = 0,
        crlf: bool = False,
    ) -> None:
        """typed: how many of the reply's first bytes the user has already, and isn't sent."""
        self._token_bytes = tokenizer.token_bytes
        self._end_tokens = end_tokens
        self._decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        self._trims = trims
        self._typed = typed
        self._crlf = crlf
        self.ended = False  # by an end token or a trim
        self.retyped = 0  # of its first tokens, which only wrote the end of the prompt again
        self.reasoning_tokens = 0

    @property
    def finish_reason(self) -> FinishReason:
        """Why the reply has ended, if it has."""
        return "stop"

    @property
    def stop_string(self) -> str:
        """The stop string that ended a chat's reply, if one did."""
        return ""

    def take_parts(self) -> tuple[str, tuple[CallDelta, ...]]:
        """Returns the reasoning and the pieces of calls that have come since it was last asked."""
        return "", ()

    def feed(self, tokens: Sequence[int]) -> tuple[str, int]:
        """The text to send, and how many of the tokens stand. Those past the end don't."""
        text, count = "", 0
        for token in tokens:
            count += 1
            if token in self._end_tokens:
                self.ended = True
            else:
                text += self._read(token)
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

    def _read(self, token: int) -> str:
        return self._trimmed(self._decode(self._untyped(token)))

    def _untyped(self, token: int) -> bytes:
        piece, typed = self._token_bytes(token), self._typed
        self._typed = max(typed - len(piece), 0)
        self.retyped += 0 < len(piece) <= typed
        return piece[typed:]

    def _trimmed(self, text: str) -> str:
        for trim in self._trims:
            if not text:
                break
            text = trim.feed(text)
            self.ended |= trim.ended
        return text

    def _with_line_endings(self, text: str) -> str:
        return text.replace("\r", "").replace("\n", "\r\n") if self._crlf else text
