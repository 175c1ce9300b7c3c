"""Splits a reply into parts, for the protocols that announce where each one begins and ends."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from inference.events import Delta
from playground.api.exchange import EMPTY_DELTA, Exchange, Json

Kind = Literal["reasoning", "text", "call"]


@dataclass
class Part:
    """A part of a reply: the reasoning, the text, or a tool call, whose `text` is its arguments."""

    index: int
    id: str
    kind: Kind
    name: str = ""
    text: str = ""


class PartWriter(ABC):
    """Turns deltas into a protocol's events. A subclass words each step."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self.parts: list[Part] = []
        self._has_begun = False

    def write(self, delta: Delta) -> list[Json]:
        events = self.begin() + (self.keep_alive() if delta is EMPTY_DELTA else [])
        pieces: list[tuple[Kind, str, str]] = [
            ("reasoning", "", delta.reasoning),
            ("text", "", delta.text),
        ]
        pieces += [("call", call.name, call.arguments) for call in delta.calls]
        for kind, name, text in pieces:
            if name or (text and not (self.parts and self.parts[-1].kind == kind)):
                events += self.close_last()
                self.parts.append(Part(len(self.parts), self._exchange.new_part_id(), kind, name))
                events += self.open_part(self.parts[-1])
            if text:
                self.parts[-1].text += text
                events += self.extend_part(self.parts[-1], text)
        return events

    def begin(self) -> list[Json]:
        """Returns the stream's first events, or an empty list after the first call."""
        has_begun, self._has_begun = self._has_begun, True
        return [] if has_begun else self.open_reply()

    def close_last(self) -> list[Json]:
        return self.close_part(self.parts[-1]) if self.parts else []

    @abstractmethod
    def open_reply(self) -> list[Json]: ...

    @abstractmethod
    def keep_alive(self) -> list[Json]: ...

    @abstractmethod
    def open_part(self, part: Part) -> list[Json]: ...

    @abstractmethod
    def extend_part(self, part: Part, text: str) -> list[Json]: ...

    @abstractmethod
    def close_part(self, part: Part) -> list[Json]: ...
