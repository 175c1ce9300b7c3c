"""Ends a completion after one line or one block, by indentation, which most languages share."""

import re
import time

from inference.text.filters.cursor import TRIPLE_QUOTES, Cursor, indent, margin, opens_long_string

# A line that belongs to the statement above it, though it is indented no deeper.
_GOES_ON = re.compile(
    r"[)\]}]|</|(?:else|elif|elsif|except|finally|catch|rescue)\b(?![ \t]*=)"
    r"|(?:end|fi|done|esac)[ \t]*(?:[\n;)]|$)"
)
_FIRST_WORD_IS_KNOWN = re.compile(r"\w*[^\w \t]|\w+[ \t]+[^ \t]")
_COMMENTS = ("#", "//", "--")


class StatementFilter:
    """Passes on one statement: a line, and the block that it opens unless the suffix has that.

    In a block that is still empty, it passes on the whole block. White space at the end of a line
    is held until the next line is known to belong.
    """

    def __init__(self, cursor: Cursor, least_margin: int = 0, seconds: float = 0) -> None:
        """The reply also ends before a margin below `least_margin`, or a line after `seconds`."""
        self._cursor, self._least_margin, self._seconds = cursor, least_margin, seconds
        self._next_line = cursor.next_line
        self._began: float | None = None
        self._lines = [cursor.typed]  # of code, with the one that is being written last
        self._level = indent(cursor.typed)  # of the statement
        self._whole_block = False
        self._written = False  # anything but white space
        self._gap = ""  # held: line breaks and blank lines,
        self._line = ""  # and the start of the line after them
        self.ended = False

    def feed(self, text: str) -> str:
        self._began = self._began or time.monotonic()
        sent = ""
        for piece in re.findall(r"\n|[^\n]+", text):
            if self._gap and self._line.strip() and piece == "\n":
                sent += self._open_line(whole=True)
            if not self.ended:
                sent += self._break_line() if piece == "\n" else self._extend_line(piece)
            if self.ended:
                return sent + self._last_break()
        return sent

    def flush(self) -> str:
        """Returns the held text. White space at its end stays only if code follows on its line."""
        if self._line.strip():
            sent = self._open_line(whole=True)
            return self._last_break() if self.ended else sent
        if self._cursor.before_line and not self._line:
            return self._last_break() if self._gap else ""
        return self._gap + self._line if self._cursor.rest else ""

    def _break_line(self) -> str:
        self._gap, self._line = f"{self._gap}{self._line}\n", ""
        late = self._began and 0 < self._seconds < time.monotonic() - self._began
        has_body = indent(self._next_line) > self._level and not self._unfinished
        self.ended = self._written and bool(late or has_body)
        return ""

    def _extend_line(self, piece: str) -> str:
        if self._gap:
            self._line += piece
            return self._open_line(whole=False) if self._line.strip() else ""
        self._lines[-1] += piece
        if not self._written and piece.strip():
            self._begin(self._lines[-1], self._cursor.above)
        return piece

    def _open_line(self, *, whole: bool) -> str:
        """Sends the held line, or ends before it, or waits for its first word."""
        line = self._line
        if indent(line) == self._level and not (whole or _FIRST_WORD_IS_KNOWN.match(line.lstrip())):
            return ""
        if len(margin(line)) < self._least_margin or not self._belongs(line):
            self.ended = True
            return ""
        if not self._written:
            opens_block = self._lines[0].strip() and indent(line) > self._level
            if opens_block and indent(self._next_line) <= self._level:
                self._written = True
            else:  # the cursor's line was complete, so the statement is the next one
                self._begin(line, f"{self._cursor.above}\n{self._lines.pop()}")
        self._lines.append(line)
        sent, self._gap, self._line = self._gap + line, "", ""
        return sent

    def _begin(self, line: str, above: str) -> None:
        self._written, self._level = True, indent(line)
        last = _last_line_of_code(above)
        is_first = last != "" and (indent(last) < self._level or last.endswith((":", "{")))
        is_last = indent(self._next_line) < self._level and not self._cursor.inside_line
        self._whole_block = is_first and is_last and not self._cursor.in_long_string

    def _belongs(self, line: str) -> bool:
        if indent(line) > self._level or self._in_own_string:
            return True
        if indent(line) < self._level:
            return False
        if self._whole_block or self._unfinished or line.strip() == "{":
            return True
        if _GOES_ON.match(line.lstrip()):
            following = self._next_line
            return not (indent(following) == self._level and _GOES_ON.match(following.lstrip()))
        return not self._written and not self._cursor.inside_line

    @property
    def _in_own_string(self) -> bool:
        return not self._cursor.in_long_string and opens_long_string("\n".join(self._lines))

    @property
    def _unfinished(self) -> bool:
        """Whether the reply needs more, as after a decorator or a comment that the model began."""
        last = self._lines[-1].lstrip()
        own = len(self._lines) > 1 or not self._cursor.typed.strip()
        leads_in = last.startswith("@") or (own and last.startswith(_COMMENTS))
        followed = self._next_line != "" and indent(self._next_line) >= self._level
        return (leads_in and not followed) or self._in_own_string

    def _last_break(self) -> str:
        return f"\n{self._cursor.typed}" if self._cursor.before_line and self._written else ""


def _last_line_of_code(text: str) -> str:
    """Returns the text's last line that is neither a comment nor part of a docstring."""
    text = _without_last_comments(text)
    if text.endswith(TRIPLE_QUOTES):
        text = _without_last_comments(text[:-3].rpartition(text[-3:])[0].rpartition("\n")[0])
    return text.rpartition("\n")[2]


def _without_last_comments(text: str) -> str:
    lines = text.split("\n")
    while lines and (not lines[-1].strip() or lines[-1].lstrip().startswith(_COMMENTS)):
        lines.pop()
    return "\n".join(lines).rstrip()
