"""Turns a run's bytes into text: streamed as it comes, and kept within a bound."""

import codecs
from collections.abc import Callable
from pathlib import Path

from agent.sandbox.limits import KEPT_OUTPUT_CHARACTERS

HALF = KEPT_OUTPUT_CHARACTERS // 2


class Output:
    """Collects a run's output. Paths into the copy are made relative to the project."""

    def __init__(self, project_folder: Path, listener: Callable[[str], None] | None) -> None:
        self._prefix = f"{project_folder}/"
        self._listener = listener
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = self._head = self._tail = ""
        self._length = 0

    def feed(self, data: bytes) -> None:
        text = (self._held + self._decoder.decode(data)).replace(self._prefix, "")
        # The end of this piece may be the start of a path that the next one completes.
        starts = range(max(0, len(text) - len(self._prefix)), len(text) + 1)
        cut = next(start for start in starts if self._prefix.startswith(text[start:]))
        self._held = text[cut:]
        self._take(text[:cut])

    def finish(self) -> str:
        self._take(self._held + self._decoder.decode(b"", final=True))
        missing = self._length - len(self._head) - len(self._tail)
        gap = f"\n[{missing:,} characters left out]\n" if missing else ""
        return self._head + gap + self._tail

    def _take(self, text: str) -> None:
        room = HALF - len(self._head)
        self._head += text[:room]
        self._tail = (self._tail + text[room:])[-HALF:]
        self._length += len(text)
        if text and self._listener:
            self._listener(text)
