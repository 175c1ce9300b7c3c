"""Formats edits: the text goes to the model in a code block, and its reply begins in another."""

import os
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from pathlib import PurePosixPath

from inference.request import Edit

MESSAGE = """\
{heading}{opening}{body}
{fence}

{instruction}

Reply with the whole new version in one code block."""
FIRST_VERSION = """\
{instruction}

Reply with the code in one code block."""

LANGUAGES = {
    "py": "python",
    "pyi": "python",
    "js": "javascript",
    "ts": "typescript",
    "md": "markdown",
    "rb": "ruby",
    "rs": "rust",
    "txt": "text",
}
PROSE = ("markdown", "mdx", "rst", "text")  # it may gain a code block, so its fence is longer
SHORTEST_FENCE = 3
_FENCE_LINE = re.compile(r"(`{3,})([^`]*)")
_BLANK_START = re.compile(r"\ufeff?(?:[^\S\n]*\n)*")


class EditFormat:
    """Shows the model a text with LF and no margin, and keeps the rest to put around the reply."""

    def __init__(self, edit: Edit) -> None:
        text = edit.text.replace("\r\n", "\n")
        self.head, self.margin, self.body, self.tail = _split(text)
        longest = max(map(len, re.findall("`+", text)), default=0)
        is_prose = _language(edit.path) in PROSE
        self.fence = "`" * max(SHORTEST_FENCE + is_prose, longest + 1)
        self.opening = f"{self.fence}{_language(edit.path)}\n"
        self.message = (MESSAGE if self.body else FIRST_VERSION).format(
            heading=f"From {edit.path}:\n\n" if edit.path else "",
            opening=self.opening,
            body=self.body,
            fence=self.fence,
            instruction=edit.instruction.strip(),
        )

    def as_reply(self, text: str) -> str:
        """Returns what the model would write for the result to be this text."""
        _, _, body, _ = _split(text.replace("\r\n", "\n"))
        return f"{body}\n{self.fence}"


class CodeBlock:
    """A filter that passes on what the model writes until it closes the code block."""

    def __init__(self, form: EditFormat) -> None:
        self._form = form
        self._line = ""  # held while it is blank so far, or could be a fence
        self._line_sent = False
        self._gap = ""  # line breaks and blank lines, held until more text follows them
        self._started = False
        self._inner = 0  # the length of the fence that opened a block inside the text
        self._doubtful = ""  # a fence that is too short, and yet the closing one if nothing follows
        self.ended = False

    def feed(self, text: str) -> str:
        """Returns the text that is now safe to send."""
        sent = ""
        for piece in re.findall(r"\n|[^\n]+", text):
            sent += self._end_line() if piece == "\n" else self._extend_line(piece)
            if self.ended:
                return sent + self._tail()
        return sent

    def flush(self) -> str:
        """Returns what was held back, once the reply has ended by itself."""
        sent = self._end_line()
        if self._doubtful and self._form.body.endswith(self._doubtful.strip()):
            sent += self._doubtful
        return sent + self._tail()

    def _extend_line(self, piece: str) -> str:
        if self._line_sent:
            return piece
        self._line += piece
        if self._line.isspace() or self._line.startswith("`"):
            return ""
        self._line_sent = True
        return self._release()

    def _end_line(self) -> str:
        sent = ""
        if self._line.strip():
            sent = self._end_ticked_line()
        self._gap += self._line + "\n"
        self._line, self._line_sent = "", False
        return sent

    def _end_ticked_line(self) -> str:
        match = _FENCE_LINE.fullmatch(self._line.rstrip())
        if not match:
            return self._release()
        length, bare = len(match[1]), not match[2]
        if bare and length >= len(self._form.fence) and length != self._inner:
            self.ended = True
            return self._doubtful
        if bare and not self._inner:
            sent, self._doubtful, self._inner = self._doubtful, "", length
            self._doubtful = self._release()
            return sent
        self._inner = 0 if bare else self._inner or length
        return self._release()

    def _release(self) -> str:
        before = self._doubtful + self._gap if self._started else self._form.head
        sent = before + self._form.margin + self._line
        self._line = self._gap = self._doubtful = ""
        self._started = True
        return sent

    def _tail(self) -> str:
        return self._form.tail if self._started else ""


def _split(text: str) -> tuple[str, str, str, str]:
    """Returns the blank start, the margin of all lines, the body without it, and the blank end."""
    if not text.removeprefix("\ufeff").strip():
        return text[:1] if text.startswith("\ufeff") else "", "", "", "\n"
    head = _BLANK_START.match(text)[0]  # type: ignore[index]  # it matches the empty text too
    end = text.find("\n", len(text.rstrip()))
    body, tail = (text[len(head) : end], text[end:]) if end >= 0 else (text[len(head) :], "")
    lines = body.split("\n")
    indents = [line[: len(line) - len(line.lstrip(" \t"))] for line in lines if line.strip()]
    margin = os.path.commonprefix(indents)  # noqa: RUF071 (these are not paths)
    body = "\n".join(line.removeprefix(margin) if line.strip() else line for line in lines)
    return head, margin, body, tail


def _language(path: str) -> str:
    suffix = PurePosixPath(path).suffix.removeprefix(".").lower()
    return LANGUAGES.get(suffix, suffix if suffix.isascii() and suffix.isalnum() else "")


class OriginalLines:
    """A filter that gives the lines that an edit left unchanged their own bytes back.

    The model sees LF, and only what the tokenizer keeps: one that normalises shows an ohm sign as
    an omega, and SentencePiece shows a low block as a space. A faithful copy would then change the
    line. A line is held back only while it could become one that the tokenizer changed.
    """

    ended = False

    def __init__(self, text: str, as_seen: Callable[[str], str], newline: str) -> None:
        """`as_seen` returns what the tokenizer leaves of a text, and `newline` ends new lines."""
        *parts, last = re.split(r"(\r?\n)", text)
        self._lines, self._endings = [*parts[::2], last], [*parts[1::2], newline]
        self._newline = newline
        seen = as_seen("\n".join(self._lines)).split("\n")
        if len(seen) != len(self._lines):
            seen = self._lines
        self._places: defaultdict[str, list[int]] = defaultdict(list)
        for index, line in enumerate(seen):
            self._places[line].append(index)
        self._altered = sorted(a for a, b in zip(seen, self._lines, strict=True) if a != b)
        self._next = 0  # the original's line that a faithful copy would write now
        self._new = 0  # lines since then, which may have replaced as many
        self._line = ""
        self._sent = 0  # of the line's characters

    def feed(self, text: str) -> str:
        sent = ""
        for piece in re.findall(r"\n|[^\n]+", text):
            sent += "".join(self._end_line()) if piece == "\n" else self._extend_line(piece)
        return sent

    def flush(self) -> str:
        return self._end_line()[0]

    def _extend_line(self, piece: str) -> str:
        self._line += piece
        at = bisect_left(self._altered, self._line)
        if at < len(self._altered) and self._altered[at].startswith(self._line):
            return ""
        start, self._sent = self._sent, len(self._line.removesuffix("\r"))
        return self._line[start : self._sent]

    def _end_line(self) -> tuple[str, str]:
        """Returns the rest of the line, and its ending."""
        line, sent = self._line, self._sent
        self._line, self._sent = "", 0
        places = self._places.get(line)
        if not places:
            self._new += 1
            return line[sent:].removesuffix("\r"), self._newline
        index = places[min(bisect_left(places, self._next), len(places) - 1)]
        if len(places) == 1 or 0 <= index - self._next <= self._new:  # a common line may be new
            self._next, self._new = index + 1, 0
        return self._lines[index][sent:], self._endings[index]
