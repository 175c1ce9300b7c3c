"""Reads a text that is still being written, so that a parser can be one plain generator."""

import re
from collections.abc import Callable, Generator, Mapping
from typing import TypeVar

from inference.text.grammar import control, literal

T = TypeVar("T")
Reading = Generator[None, None, T]  # it yields when it needs more text
Sink = Callable[[str], None]

CONTROL = "\udfff"  # stands before a control token's name. Decoded text never holds a surrogate
SPACE = " \t\r\n"
_JSON_SYNTAX = re.compile(r'\\.?|["{}]', re.DOTALL)


class Spelling:
    """Spells a marker such as `<think>` as a control token or as text, as the vocabulary has it."""

    def __init__(self, controls: Mapping[str, int]) -> None:
        self.controls = controls

    def in_text(self, marker: str) -> str:
        """Returns the marker as a `Scanner` is given it."""
        return CONTROL + marker if marker in self.controls else marker

    def in_grammar(self, marker: str) -> str:
        return control(self.controls[marker]) if marker in self.controls else literal(marker)


class Scanner:
    """Reads streamed text. A method raises `EOFError` if it needs text that will never come."""

    def __init__(self, spelling: Spelling) -> None:
        self._spelling = spelling
        self.unread = ""
        self.trimmed = ""  # what `stream` dropped before its latest marker
        self.closed = False

    def opens(self, *markers: str, after: str = "") -> Reading[str]:
        """Reads and returns the marker that comes next, if one does.

        Any of the characters in `after` may stand before it. Without a marker, nothing is read.
        """
        spelled = {self._spelling.in_text(marker): marker for marker in markers}
        while True:
            rest = self.unread.lstrip(after)
            if found := next(filter(rest.startswith, spelled), ""):
                self.unread = rest[len(found) :]
                return spelled[found]
            if self.closed or not any(marker.startswith(rest) for marker in spelled):
                return ""
            yield

    def skip(self, characters: str) -> Reading[None]:
        while not (rest := self.unread.lstrip(characters)):
            self.unread = ""
            yield from self._more()
        self.unread = rest

    def stream(self, sink: Sink, *markers: str, trim: str = "") -> Reading[str]:
        """Passes on the text before the first of the markers, and reads and returns that marker.

        The characters in `trim` are dropped where they stand just before it.
        """
        spelled = {self._spelling.in_text(marker): marker for marker in markers}
        pattern = re.compile("|".join(map(re.escape, spelled)) or "(?!)")
        beginnings = tuple(text[:end] for text in spelled for end in range(1, len(text)))
        while not (found := pattern.search(self.unread)):
            safe = self.unread
            if not self.closed:
                safe = _without_ending(safe, beginnings).rstrip(trim)
            self._pass_on(sink, len(safe))
            yield from self._more()
        if before := self.unread[: found.start()].rstrip(trim):
            sink(before)
        self.trimmed = self.unread[len(before) : found.start()]
        self.unread = self.unread[found.end() :]
        return spelled[found[0]]

    def until(self, *markers: str) -> Reading[str]:
        """Returns the text before the first of the markers, and reads that marker too."""
        pieces: list[str] = []
        yield from self.stream(pieces.append, *markers)
        return "".join(pieces)

    def json_object(self, sink: Sink) -> Reading[None]:
        """Passes on the JSON object that comes next."""
        depth, quoted = 0, False
        while True:
            safe = len(self.unread)
            for found in _JSON_SYNTAX.finditer(self.unread):
                if found[0] == "\\":  # what it escapes has yet to come
                    safe -= 1
                elif found[0] == '"':
                    quoted = not quoted
                elif not quoted:
                    depth += 1 if found[0] == "{" else -1
                    if not depth:
                        self._pass_on(sink, found.end())
                        return
            self._pass_on(sink, safe)
            yield from self._more()

    def _pass_on(self, sink: Sink, length: int) -> None:
        if length:
            sink(self.unread[:length])
            self.unread = self.unread[length:]

    def _more(self) -> Reading[None]:
        if self.closed:
            raise EOFError
        yield


def _without_ending(text: str, endings: tuple[str, ...]) -> str:
    """Returns the text without the longest of the endings that it has."""
    if not text.endswith(endings):
        return text
    return text[: -max(len(ending) for ending in endings if text.endswith(ending))]
