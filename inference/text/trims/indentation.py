"""Indents a reply's lines as the file does: with tabs, or with spaces."""

import re

from inference.text.trims.cursor import TAB, Cursor

LONGEST_MARGIN = 200  # a longer one is passed on, to be seen for the loop that it is
_SPACES = re.compile(r"\n( {2,})[^\s*]")  # a star goes on with a comment


class Indentation:
    """Leaves a margin alone if it starts the file's way, since the rest may be alignment."""

    def __init__(self, cursor: Cursor) -> None:
        self._nearby = cursor.nearby
        self._margin: str | None = None if cursor.typed else ""  # held, at the start of a line
        self._unit: str | None = None
        self.ended = False

    def feed(self, text: str) -> str:
        sent = ""
        for piece in re.findall(r"\n|[ \t]+|[^\n \t][^\n]*", text.replace("\r", "")):
            if self._margin is not None and not piece.strip(" \t"):
                self._margin += piece
                if len(self._margin) > LONGEST_MARGIN:
                    sent, self._margin = sent + self.flush(), None
            else:
                sent += self.flush() + piece
                self._margin = "" if piece == "\n" else None
        return sent

    def flush(self) -> str:
        margin = self._margin
        if not margin:
            return ""
        if self._unit is None:  # only now, since most replies' first token has no margin
            self._unit = _unit(self._nearby)
        if not self._unit or margin[0] == self._unit[0]:
            return margin
        if self._unit == "\t":
            return margin.replace(" " * TAB, "\t")
        return margin.replace("\t", self._unit)


def _unit(text: str) -> str:
    """One level of the text's indentation. Empty if it has none, or both kinds."""
    widths, tabs = {len(spaces) for spaces in _SPACES.findall(text)}, "\n\t" in text
    if tabs == bool(widths):
        return ""
    return "\t" if tabs else " " * min(*widths, TAB)
