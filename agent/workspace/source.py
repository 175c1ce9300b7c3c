"""A file's bytes as plain LF text, and the way back that keeps every unchanged line's bytes."""

import codecs
import io
import tokenize
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Self

from agent.workspace.code_pages import guessed_encoding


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
                ending = _ending(raw[start : start + 1]) or _ending(raw[:start][-2:]) or b"\n"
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
    """difflib's opcodes. Only the part that differs is searched, so a long file costs little."""
    head, tail = common_ends(old, new)
    old_end, new_end = len(old) - tail, len(new) - tail
    matcher = SequenceMatcher(None, old[head:old_end], new[head:new_end])
    opcodes = [
        ("equal", 0, head, 0, head),
        *(
            (tag, head + start, head + end, head + first, head + last)
            for tag, start, end, first, last in matcher.get_opcodes()
        ),
        ("equal", old_end, len(old), new_end, len(new)),
    ]
    return [code for code in opcodes if code[1] < code[2] or code[3] < code[4]]


def _ending(lines: list[bytes]) -> bytes:
    """That of the last line which has one."""
    endings = (line[len(line.rstrip(b"\r\n")) :] for line in reversed(lines))
    return next(filter(None, endings), b"")


def _declared_encoding(data: bytes) -> str:
    encoding, _ = tokenize.detect_encoding(iter(data.splitlines(keepends=True)[:2]).__next__)
    return encoding.removesuffix("-sig")
