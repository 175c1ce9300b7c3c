"""Gathers a reply's text into a delta every few milliseconds."""

import time
from collections.abc import Callable, Sequence

from inference import limits
from inference.events import CallDelta, Delta, Event
from inference.transport.scripts import OUTRANKED, UNWANTED
from inference.worker.link import Claim


class Outbox:
    """Each send also brings back word of a cancel or a keystroke, so watching costs no more."""

    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._text = ""
        self._tokens: list[int] = []
        self._due = 0.0
        self._sent_text = any(delta.text for delta in claim.sent)
        self.token_count = sum(len(delta.token_ids) for delta in claim.sent)
        self.retyped: tuple[int, ...] = ()  # tokens that the reply began with, but that don't count
        self.wanted = True
        self.outranked = False  # an urgent request waits
        # Returns the reasoning and the pieces of calls that belong with the tokens held.
        self.take_parts: Callable[[], tuple[str, tuple[CallDelta, ...]]] = lambda: ("", ())

    def add(self, text: str, tokens: Sequence[int]) -> None:
        """Call it after every pass. The first token goes at once, and so does the first text."""
        first = (tokens and not self.token_count) or (text and not self._sent_text)
        self.hold(text, tokens)
        if first or time.monotonic() >= self._due:
            self.send()

    def hold(self, text: str, tokens: Sequence[int] = ()) -> None:
        self._text += text
        self._tokens += tokens
        self.token_count += len(tokens)

    def send_held(self) -> None:
        if self._tokens:
            self.send()

    def send(self, *then: Event) -> None:
        pending = []
        reasoning, calls = self.take_parts()
        if self._text or self._tokens or reasoning or calls:
            pending.append(Delta(self._text, tuple(self._tokens), self.retyped, reasoning, calls))
            self.retyped = ()
        self._sent_text |= bool(self._text)
        self._text, self._tokens = "", []
        verdict = self._claim.report(*pending, *then)
        self.wanted, self.outranked = verdict != UNWANTED, verdict == OUTRANKED
        self._due = time.monotonic() + limits.DELTA_INTERVAL
