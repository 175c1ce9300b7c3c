"""Ends a completion where it meets the text after the cursor."""

import re
from dataclasses import dataclass, field
from typing import Self

from inference.text.filters.cursor import Cursor, indent
from inference.text.filters.syntax import CLOSERS, Brackets, LiteralScanner

_GAP = re.compile(r"\s*\n")
_UNEVENTFUL = re.compile(f"[^\n{re.escape(CLOSERS)}]+")
_WORD = re.compile(r"\w")
_GLUED = re.compile(r"\w+|[(\[]")  # to a name before it


@dataclass(frozen=True)
class _Enclosing:
    """The string or comment that the cursor is in."""

    closer: str  # if the cursor's line has it
    after: str  # the rest of the line, from where it may be code
    closers: str  # of brackets inside it that the cursor is between, as in f"{}"
    brackets: Brackets = field(default_factory=Brackets)  # that the completion opens inside it

    @classmethod
    def at(cls, cursor: Cursor, scanner: LiteralScanner) -> Self | None:
        if not scanner.literal:
            return None
        rest, place = cursor.rest, scanner.closer_in(cursor.rest)
        closer, after = (rest[place], rest[place.stop :]) if place else ("", rest)
        opened = Brackets().read(scanner.literal[0]).depth
        inside = rest[: place.start] if place else rest
        return cls(closer, after, Brackets().read(inside).unmatched[:opened])


class SuffixFilter:
    """Passes text on until it writes what the suffix already holds.

    That is the rest of the cursor's line, the next line of code, or a bracket, a string or a
    comment that the suffix closes. In the middle of a line it is also a line break, unless the
    cursor is between brackets. Nothing counts inside the completion's own brackets and literals.
    """

    def __init__(self, cursor: Cursor) -> None:
        self._cursor, self._next_line = cursor, cursor.next_line
        self._scanner = LiteralScanner(cursor.literals, cursor.left_open)
        typed = Brackets().read(self._scanner.read(cursor.typed))
        self._literal = _Enclosing.at(cursor, self._scanner)  # until the completion leaves it
        self._brackets = Brackets()  # the completion's own
        self._line = cursor.typed  # the one that is being written
        self._previous = ""
        code_after = self._literal.after if self._literal else cursor.rest
        self._closers = Brackets().read(LiteralScanner(cursor.literals).read(code_after)).unmatched
        if not cursor.rest and (first := self._next_line.lstrip()[:1]) and first in CLOSERS:
            self._closers = first
            if indent(self._next_line) < indent(cursor.typed):  # it closes an earlier line's
                self._brackets.depth = typed.depth
        self._endings = _endings(cursor, self._literal is not None) if cursor.inside_line else []
        self._held = ""
        self.ended = False

    def feed(self, text: str) -> str:
        text, self._held = self._held + text, ""
        at = 0
        while at < len(text):
            if run := self._uneventful(text, at):
                self._read(run)
                at += len(run)
                continue
            character = text[at]
            if not self._brackets.depth:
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
            self._read(character)
            at += 1
        return text

    def flush(self) -> str:
        """Returns what was held back, unless it lacked only a line break to be a repeat."""
        if not self._held.strip():
            return self._held
        text = self.feed("\n")
        return text if self.ended else (text + self._held)[:-1]

    def _uneventful(self, text: str, at: int) -> str:
        """Returns the characters from here on that can't end the completion, to be read at once."""
        if self._endings or self._literal or not self._previous:
            return ""
        run = _UNEVENTFUL.match(text, at)
        return run[0] if run else ""

    def _read(self, text: str) -> None:
        """Advances over either a line break alone, or text that has none."""
        self._brackets.read(self._scanner.read(text))
        if not self._scanner.literal:
            self._literal = None
        elif self._literal:
            self._literal.brackets.read(text)
        self._line = "" if text == "\n" else self._line + text
        self._previous = text[-1]

    def _closes_twice(self, character: str) -> bool:
        if character not in CLOSERS:
            return False
        if self._scanner.is_code(character):
            return character in self._closers and not self._closes_inner_block()
        literal = self._literal
        return literal is not None and not literal.brackets.depth and character in literal.closers

    def _closes_inner_block(self) -> bool:
        """Whether the line dedents from the code above, but not as far as the suffix's closer."""
        if self._cursor.inside_line or self._line.strip(f" \t{CLOSERS}"):
            return False
        above = self._cursor.above.rstrip().rpartition("\n")[2]
        return indent(self._next_line) < indent(self._line) < indent(above)

    def _repeats(self, text: str) -> bool | None:
        """Returns whether the text starts as the suffix does, or None if it is too soon to tell."""
        previous, literal = self._previous, self._literal
        if self._next_line and (text[0] == "\n" or not previous):
            gap = _GAP.match(text) if text[0] == "\n" else None
            line = text[gap.end() :] if gap else self._cursor.typed + text
            return _starts(line, f"{self._next_line}\n") if line.strip() else None
        closer = literal.closer if literal else ""
        closes = _starts(text, closer) if closer else False
        if closes is not False and self._scanner.closer_in(closer):  # and it is not escaped
            return closes
        if text[0] != "\n" and self._is_in_own_literal(text[0]):
            return False
        inside_word = _WORD.match(previous) and _WORD.match(text)
        verdicts = [_starts(text, ending) for ending in self._endings if not inside_word]
        return any(verdicts) or (None if None in verdicts else False)

    def _is_in_own_literal(self, character: str) -> bool:
        """Returns whether the character is in a literal that the completion opened itself."""
        # Inside the cursor's string or comment, the completion's own brackets count as one.
        if self._literal:
            return self._literal.brackets.depth > 0
        return self._scanner.literal is not None and not self._scanner.is_code(character)

    def _gap_before_suffix(self, repeat: str) -> str:
        """Returns the line breaks and indentation that leave the cursor's line as it was."""
        gap = _GAP.match(repeat)
        wanted = gap and self._cursor.before_line and self._previous
        return gap[0] + self._cursor.typed if gap and wanted else ""


def _endings(cursor: Cursor, in_literal: bool) -> list[str]:
    endings = [cursor.rest]
    if in_literal or cursor.rest.lstrip()[0] not in CLOSERS:
        endings.append("\n")
    if _WORD.match(cursor.typed[-1]) and (glued := _GLUED.match(cursor.rest)):
        endings.append(glued[0])
    return endings


def _starts(text: str, ending: str) -> bool | None:
    """Returns whether the text starts with the ending, not a longer word, or None if it yet may."""
    if not text.startswith(ending):
        return None if ending.startswith(text) else False
    if not _WORD.match(ending[-1]):
        return True
    return not _WORD.match(text, len(ending)) if len(text) > len(ending) else None
