"""Ends a completion where it meets the text after the cursor."""

import re

from inference.text.trims.brackets import CLOSERS, Nesting
from inference.text.trims.cursor import Cursor, indent

_GAP = re.compile(r"\s*\n")
_WORD = re.compile(r"\w")
_GLUED = re.compile(r"\w+|[(\[]")  # to a name before it


class SuffixTrim:
    """Passes text on until it writes what the suffix already holds.

    That is the rest of the cursor's line, the next line of code, or a bracket or quote that the
    suffix closes. In the middle of a line it is also a line break, unless the cursor is between
    brackets. Nothing counts inside a bracket or a string of the completion's own.
    """

    def __init__(self, cursor: Cursor) -> None:
        self._cursor, self._next_line = cursor, cursor.next_line
        typed = Nesting().read(cursor.typed)
        self._in_cursors_string = bool(typed.quote)
        self._closing_quote = typed.quote if typed.quote in cursor.rest else ""
        self._nesting = Nesting(typed.quote)
        self._line = cursor.typed  # the one that is being written
        rest = Nesting(self._closing_quote).read(cursor.rest)
        self._closers = rest.unmatched
        if not cursor.rest and (first := self._next_line.lstrip()[:1]) and first in CLOSERS:
            self._closers = first
            if indent(self._next_line) < indent(cursor.typed):  # it closes an earlier line's
                self._nesting.depth = typed.depth
        self._endings = _endings(cursor, typed.quote) if cursor.inside_line else []
        self._held = ""
        self.ended = False

    def feed(self, text: str) -> str:
        text, self._held = self._held + text, ""
        nesting = self._nesting
        for at, character in enumerate(text):
            if not nesting.depth:
                if self._closes_twice(character):
                    self.ended = True
                    return text[:at] if self._cursor.rest else text[:at].rstrip()
                repeats = self._repeats(text[at:])
                if repeats is None:
                    self._held = text[at:]
                    return text[:at]
                if repeats:
                    self.ended = True
                    return text[:at] + self._gap_before_suffix(text[at:])
            nesting.read(character)
            self._in_cursors_string &= bool(nesting.quote)
            self._line = "" if character == "\n" else self._line + character
        return text

    def flush(self) -> str:
        """What was held back, unless it lacked only a line break to be a repeat."""
        if not self._held.strip():
            return self._held
        text = self.feed("\n")
        return text if self.ended else (text + self._held)[:-1]

    def _closes_twice(self, character: str) -> bool:
        if self._nesting.quote:
            ours = self._in_cursors_string and self._closing_quote != ""
            return ours and self._nesting.closes_string(character)
        return character in self._closers and not self._closes_inner_block()

    def _closes_inner_block(self) -> bool:
        """Whether the line steps out of the code above, but not as far as the suffix's closer."""
        if self._cursor.inside_line or self._line.strip(f" \t{CLOSERS}"):
            return False
        above = self._cursor.above.rstrip().rpartition("\n")[2]
        return indent(self._next_line) < indent(self._line) < indent(above)

    def _repeats(self, text: str) -> bool | None:
        """Whether the text starts with what the suffix does. None if it is too soon to tell."""
        previous = self._nesting.previous
        if self._next_line and (text[0] == "\n" or not previous):
            gap = _GAP.match(text) if text[0] == "\n" else None
            line = text[gap.end() :] if gap else self._cursor.typed + text
            return _starts(line, f"{self._next_line}\n") if line.strip() else None
        if self._nesting.quote and not self._in_cursors_string and text[0] != "\n":
            return False
        inside_word = _WORD.match(previous) and _WORD.match(text)
        verdicts = [_starts(text, ending) for ending in self._endings if not inside_word]
        return any(verdicts) or (None if None in verdicts else False)

    def _gap_before_suffix(self, repeat: str) -> str:
        """The line breaks and indentation that leave the cursor's line as it was."""
        gap = _GAP.match(repeat)
        wanted = gap and self._cursor.before_line and self._nesting.previous
        return gap[0] + self._cursor.typed if gap and wanted else ""


def _endings(cursor: Cursor, quote: str) -> list[str]:
    endings = [cursor.rest]
    if quote or cursor.rest.lstrip()[0] not in CLOSERS:
        endings.append("\n")
    if _WORD.match(cursor.typed[-1]) and (glued := _GLUED.match(cursor.rest)):
        endings.append(glued[0])
    return endings


def _starts(text: str, ending: str) -> bool | None:
    """Whether the text starts with the ending, and not with a longer word. None if it yet may."""
    if not text.startswith(ending):
        return None if ending.startswith(text) else False
    if not _WORD.match(ending[-1]):
        return True
    return not _WORD.match(text, len(ending)) if len(text) > len(ending) else None
