"""Decodes a file to plain LF text, and encodes it so that unchanged lines keep their bytes."""

import codecs
import io
import tokenize
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import Match, SequenceMatcher
from typing import Self

from charset_normalizer import from_bytes

from agent import limits
from agent.workspace.matching import matching_blocks

Opcode = tuple[str, int, int, int, int]  # a tag, a range in the old lines, and one in the new
# The encodings that a guess is made among, by Python's own name for each.
CODE_PAGES = {
    "cp1252": "Western European",
    "cp1250": "Central European",
    "iso8859-2": "Central European",
    "cp1251": "Cyrillic",
    "koi8-r": "Cyrillic",
    "cp866": "Cyrillic, DOS",
    "cp1253": "Greek",
    "cp1254": "Turkish",
    "cp1255": "Hebrew",
    "cp1256": "Arabic",
    "cp1257": "Baltic",
    "cp1258": "Vietnamese",
    "cp874": "Thai",
    "cp932": "Japanese, Shift JIS",
    "euc_jp": "Japanese",
    "gb18030": "Simplified Chinese",
    "big5": "Traditional Chinese",
    "cp949": "Korean",
}


@dataclass(frozen=True)
class Source:
    data: bytes
    encoding: str
    text: str  # without a byte order mark, and with LF for every kind of line ending

    @classmethod
    def decode(cls, path: str, data: bytes, encoding: str = "") -> Self | None:
        """Decodes a file, or returns None if it is binary or in an unknown encoding."""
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
        """Decodes a file, guessing an encoding other than UTF-8, unless Python would refuse it."""
        if (source := cls.decode(path, data)) or path.endswith(".py"):
            return source
        return cls.decode(path, data, guess) if (guess := guessed_encoding(data)) else None

    def encode(self, text: str) -> bytes:
        """Returns the file's bytes for a new text. A new line may raise `UnicodeEncodeError`."""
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
    """Returns the lines with their endings. Unlike `splitlines`, it splits only at LF."""
    return io.StringIO(text, newline="\n").readlines()


def clip(text: str, room: int = limits.RESULT_CHARACTERS) -> str:
    """Returns the start and the end of a text that is too long, with a note between them."""
    if len(text) <= room:
        return text
    half = room // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"


def common_ends(old: list[str], new: list[str]) -> tuple[int, int]:
    """Returns how many lines two lists share at their start, and how many more at their end."""
    shorter = min(len(old), len(new))
    head = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    tail = next((n for n in range(shorter - head) if old[-1 - n] != new[-1 - n]), shorter - head)
    return head, tail


class Matcher(SequenceMatcher[str]):
    """difflib's matcher with the search of `matching_blocks`, whose time stays linear."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        head, tail = common_ends(old, new)
        old_end, new_end = len(old) - tail, len(new) - tail
        inner = matching_blocks(old[head:old_end], new[head:new_end])
        shifted = (Match(head + a, head + b, size) for a, b, size in inner)
        self._blocks = [Match(0, 0, head), *shifted, Match(old_end, new_end, tail)]

    def get_matching_blocks(self) -> list[Match]:
        return self._blocks


def compare(old: list[str], new: list[str]) -> Sequence[Opcode]:
    """Returns difflib's opcodes that lead from `old` to `new`. No two changes are adjacent."""
    return Matcher(old, new).get_opcodes()


def _ending(lines: list[bytes]) -> bytes:
    """Returns the line ending of the last line that has one."""
    endings = (line[len(line.rstrip(b"\r\n")) :] for line in reversed(lines))
    return next(filter(None, endings), b"")


def _declared_encoding(data: bytes) -> str:
    encoding, _ = tokenize.detect_encoding(iter(data.splitlines(keepends=True)[:2]).__next__)
    return encoding.removesuffix("-sig")


def guessed_encoding(data: bytes) -> str:
    """Returns charset-normalizer's guess, or an empty string for binary data."""
    guess = None if b"\0" in data else from_bytes(data, cp_isolation=list(CODE_PAGES)).best()
    return codecs.lookup(guess.encoding).name if guess and fits(data, guess.encoding) else ""


def fits(data: bytes, encoding: str) -> bool:
    """Returns whether `data` is text in this encoding, and would be saved as the same bytes."""
    try:
        text = data.decode(encoding)
        return "\0" not in text and text.encode(encoding) == data
    except UnicodeError:
        return False
