"""A file's bytes as plain LF text, and the way back that keeps every unchanged line's bytes."""

import codecs
import io
import tokenize
from dataclasses import dataclass
from typing import Self

from agent.workspace.code_pages import guessed_encoding
from agent.workspace.matching import matching_blocks


@dataclass(frozen=True)
class Source:
    data: bytes
    encoding: str
    text: str  # without a byte order mark, and with LF for every kind of line ending

    @classmethod
    def decode(cls, path: str, data: bytes, encoding: str = "") -> Self | None:
        """None for a file that can't be edited: it is binary, or in an unknown encoding."""
        if b"\0" in data:
            return None
        try:
            encoding = encoding or (_declared_encoding(data) if path.endswith(".py") else "utf-8")
            text = data.removeprefix(codecs.BOM_UTF8).decode(encoding)
        except (SyntaxError, LookupError, UnicodeError):
            return None
        return cls(data, encoding, text.replace("\r\n", "\n").replace("\r", "\n"))

    @classmethod
    def of_file(cls, path: str, data: bytes) -> Self | None:
        """As `decode`, but a file that isn't UTF-8 is guessed at, unless Python would refuse it."""
        if (source := cls.decode(path, data)) or path.endswith(".py"):
            return source
        return cls.decode(path, data, guess) if (guess := guessed_encoding(data)) else None

    def encode(self, text: str) -> bytes:
        """Raises `UnicodeEncodeError` if a new line has a character that the encoding lacks."""
        mark = codecs.BOM_UTF8 if self.data.startswith(codecs.BOM_UTF8) else b""
        raw = self.data.removeprefix(mark).splitlines(keepends=True)
        new = split_lines(text)
        pieces = [mark]
        for tag, start, end, first, last in compare(split_lines(self.text), new):
            if tag == "equal":
                pieces += raw[start:end]
            else:
                ending = _ending(raw[max(start - 2, 0) : start + 1]) or b"\n"
                pieces.append("".join(new[first:last]).encode(self.encoding).replace(b"\n", ending))
        return b"".join(pieces)


EMPTY = Source(b"", "utf-8", "")


def split_lines(text: str) -> list[str]:
    """With their endings. Unlike `splitlines`, it doesn't split at form feeds and the like."""
    return io.StringIO(text, newline="\n").readlines()


def common_ends(old: list[str], new: list[str]) -> tuple[int, int]:
    """How many lines the two share at their start, and how many more at their end."""
    shorter = min(len(old), len(new))
    head = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    tail = next((n for n in range(shorter - head) if old[-1 - n] != new[-1 - n]), shorter - head)
    return head, tail


def compare(old: list[str], new: list[str]) -> list[tuple[str, int, int, int, int]]:
    """Returns the steps from `old` to `new`, each with its range in the one and in the other.

    A step is `equal`, `insert`, `delete` or `replace`, and no two changes follow each other.
    """
    head, tail = common_ends(old, new)
    old_end, new_end = len(old) - tail, len(new) - tail
    inner = matching_blocks(old[head:old_end], new[head:new_end])
    blocks = [(0, 0, head), *((head + a, head + b, size) for a, b, size in inner)]
    steps, start, first = [], 0, 0
    for end, last, size in [*blocks, (old_end, new_end, tail)]:
        if start < end or first < last:
            tag = "insert" if start == end else "delete" if first == last else "replace"
            steps.append((tag, start, end, first, last))
        start, first = end + size, last + size
        if size:
            steps.append(("equal", end, start, last, first))
    return steps


def _ending(lines: list[bytes]) -> bytes:
    """That of the last line which has one."""
    endings = (line[len(line.rstrip(b"\r\n")) :] for line in reversed(lines))
    return next(filter(None, endings), b"")


def _declared_encoding(data: bytes) -> str:
    encoding, _ = tokenize.detect_encoding(iter(data.splitlines(keepends=True)[:2]).__next__)
    return encoding.removesuffix("-sig")
