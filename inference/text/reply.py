"""Turns a reply's tokens into the text to send, as they arrive."""

import codecs
from collections.abc import Sequence

from inference.text.edit import CodeBlock
from inference.text.stops import StopStrings
from inference.text.suffix import SuffixTrim
from inference.text.tokenizer import Tokenizer


class Reply:
    """The pieces that it returns join to the same text, however the tokens were grouped."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        end_tokens: frozenset[int],
        stops: Sequence[str] = (),
        *,
        withheld: str = "",
        trim: SuffixTrim | CodeBlock | None = None,
        crlf: bool = False,
    ) -> None:
        self._token_bytes = tokenizer.token_bytes
        self._end_tokens = end_tokens
        self._decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        self._stops = StopStrings(stops)
        self._withheld = withheld  # the user has this character already
        self._trim = trim
        self._crlf = crlf
        self.ended = False  # by an end token, a stop string, the suffix or a closing fence

    def feed(self, tokens: Sequence[int]) -> tuple[str, int]:
        """The text to send, and how many of the tokens count: those past the end don't."""
        text, count = "", 0
        for token in tokens:
            count += 1
            if token in self._end_tokens:
                self.ended = True
            else:
                text += self._trimmed(self._stops.feed(self._text_of(token)))
                self.ended = self._stops.ended or (self._trim is not None and self._trim.ended)
            if self.ended:
                break
        return self._with_line_endings(text), count

    def flush(self) -> str:
        """The text that was held back. A character whose last bytes never came is dropped."""
        if self._trim is not None and self._trim.ended:
            return ""
        text = self._trimmed(self._stops.flush())
        return self._with_line_endings(text + self._trim.flush() if self._trim else text)

    def _text_of(self, token: int) -> str:
        text = self._decode(self._token_bytes(token))
        if self._withheld and text:
            text, self._withheld = text.removeprefix(self._withheld), ""
        return text

    def _trimmed(self, text: str) -> str:
        return self._trim.feed(text) if self._trim else text

    def _with_line_endings(self, text: str) -> str:
        return text.replace("\r", "").replace("\n", "\r\n") if self._crlf else text
