"""Turns a reply's tokens into the text to send as they arrive, and ends it at a stop string."""

import codecs
from collections.abc import Sequence
from typing import Protocol

from inference.events import CallDelta, FinishReason
from inference.text.tokenizer import Tokenizer


class TextFilter(Protocol):
    """A stage that a reply's text streams through. It may hold text back, and may end the reply."""

    ended: bool

    def feed(self, text: str) -> str:
        """Takes more text, and returns the text that is now safe to send."""

    def flush(self) -> str:
        """Returns the held text that is still due, once something else has ended the reply."""


class Detokenizer:
    """Decodes and filters a reply. The text is the same however the tokens were grouped."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        end_tokens: frozenset[int],
        filters: Sequence[TextFilter] = (),
        *,
        typed: int = 0,
        crlf: bool = False,
    ) -> None:
        """`typed` counts the reply's first bytes that the user has already, which aren't sent."""
        self._token_bytes = tokenizer.token_bytes
        self._end_tokens = end_tokens
        self._decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        self._filters = filters
        self._typed = typed
        self._crlf = crlf
        self.ended = False  # by an end token or a filter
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
        """Returns the text to send, and how many of the tokens count: none past the reply's end."""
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
        """Returns the text that was held back. A character that lacks its last bytes is dropped."""
        text = ""
        for stage in self._filters:
            text = stage.feed(text) if text and not stage.ended else ""
            text += "" if stage.ended else stage.flush()
        return self._with_line_endings(text)

    def _read(self, token: int) -> str:
        return self._filtered(self._decode(self._untyped(token)))

    def _untyped(self, token: int) -> bytes:
        piece, typed = self._token_bytes(token), self._typed
        self._typed = max(typed - len(piece), 0)
        self.retyped += 0 < len(piece) <= typed
        return piece[typed:]

    def _filtered(self, text: str) -> str:
        for stage in self._filters:
            if not text:
                break
            text = stage.feed(text)
            self.ended |= stage.ended
        return text

    def _with_line_endings(self, text: str) -> str:
        return text.replace("\r", "").replace("\n", "\r\n") if self._crlf else text


class StopStrings:
    """A filter that ends a text at a stop string. It holds back only what could begin one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._initials = {stop[0] for stop in stops}
        self._held = ""
        self.ended = False
        self.found = ""  # the stop string that ended the text

    def feed(self, text: str) -> str:
        """Returns the text that is now safe to send."""
        if not self._held and self._initials.isdisjoint(text):
            return text
        text = self._held + text
        # The one that ends first wins, so the result doesn't depend on how the text was split.
        found = [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            end, start = min(found)
            self.ended, self._held, self.found = True, "", text[start:end]
            return text[:start]
        safe = next((at for at in range(len(text)) if self._could_begin(text, at)), len(text))
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        """Returns what was held back, once the text has ended by itself."""
        held, self._held = self._held, ""
        return held

    def _could_begin(self, text: str, at: int) -> bool:
        return text[at] in self._initials and any(
            stop.startswith(text[at:]) for stop in self._stops
        )
