"""Describes the lines around the cursor, which tell what kind of completion fits there."""

import re
from dataclasses import dataclass
from typing import Self

from inference.text.filters.syntax import left_open, literals_in

REACH = 4000  # characters that are looked at on each side
LINE_REACH = 400  # and on each side of the cursor's own line, which is read a character at a time
LITERAL_REACH = 250_000  # after more characters than this, a line is taken to start in code
TAB = 4  # columns
TRIPLE_QUOTES = ('"""', "'''")


@dataclass(frozen=True)
class Cursor:
    above: str  # the lines before the cursor's
    typed: str  # its line, up to the cursor
    rest: str  # its line from there on, without the white space at the end
    below: str  # the lines after it
    in_long_string: bool  # its line starts between triple quotes
    literals: re.Pattern[str]  # the strings and comments of the file's language
    left_open: str  # a line that opens the one in which its own line starts, if there is one

    @classmethod
    def between(cls, prefix: str, suffix: str, path: str) -> Self:
        above, _, typed = prefix[-REACH:].rpartition("\n")
        rest, _, below = suffix[:REACH].partition("\n")
        earlier, literals = prefix[: len(prefix) - len(typed)], literals_in(path)
        return cls(
            above,
            typed[-LINE_REACH:],
            rest[:LINE_REACH].rstrip(),
            below,
            opens_long_string(earlier),
            literals,
            left_open(literals, earlier) if len(earlier) <= LITERAL_REACH else "",
        )

    @property
    def nearby(self) -> str:
        return f"{self.above}\n{self.typed}{self.rest}\n{self.below}"

    @property
    def inside_line(self) -> bool:
        """Whether there is code on both sides of the cursor."""
        return bool(self.rest and self.typed.strip())

    @property
    def before_line(self) -> bool:
        """Whether all the line's code follows the cursor, so a reply must end in a line break."""
        return bool(self.rest and not self.typed.strip())

    @property
    def next_line(self) -> str:
        """The line of code that will follow the reply's last, if that is a line of its own."""
        if self.rest:
            return self.typed + self.rest if self.before_line else ""
        return next((line.rstrip() for line in self.below.split("\n") if line.strip()), "")


def margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def indent(line: str) -> int:
    return len(margin(line).expandtabs(TAB))


def opens_long_string(text: str) -> bool:
    return any(text.count(quotes) % 2 for quotes in TRIPLE_QUOTES)
