"""Decodes a file to the editor's text, and encodes it so unchanged lines keep their bytes."""

import re

from agent.workspace.source import Source
from playground.errors import WorkspaceError
from playground.workspaces.encodings import BOM

SAMPLE_CHARACTERS = 60

_NEWLINE = re.compile(r"\r\n?|\n")


def decode(data: bytes, encoding: str) -> str:
    """Returns the text, with LF for every line ending and without a byte order mark."""
    return with_lf(data.decode(encoding).removeprefix(BOM))


def encode(text: str, old: str, encoding: str, newline: str) -> bytes:
    """Returns `text` as bytes, with the line endings and the byte order mark that `old` has.

    Lines end in `newline` if `old` has no line ending to go by.
    """
    endings = set(_NEWLINE.findall(old))
    if len(endings) > 1:
        source = Source(old.encode(), "utf-8", with_lf(old.removeprefix(BOM)))
        return source.encode(text).decode().encode(encoding)
    mark = BOM if old.startswith(BOM) else ""
    return (mark + text.replace("\n", endings.pop() if endings else newline)).encode(encoding)


def newline_of(data: bytes, encoding: str) -> str:
    """Returns the first line's ending, or an empty string if there is only one line."""
    found = _NEWLINE.search(data.decode(encoding))
    return found[0] if found else ""


def sample(data: bytes, encoding: str) -> str:
    """Returns part of the first line that is not ASCII, which shows if the encoding is right."""
    text = decode(data, encoding)
    found = re.search(r"[^\0-\x7f]", text)
    at = found.start() if found else 0
    start = max(text.rfind("\n", 0, at) + 1, at - SAMPLE_CHARACTERS // 3)
    return text[start : start + SAMPLE_CHARACTERS].partition("\n")[0].strip()


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_encodable(path: str, text: str, encoding: str) -> None:
    try:
        text.encode(encoding)
    except UnicodeEncodeError as error:
        line = text.count("\n", 0, error.start) + 1
        message = f"{path} is in {encoding}, which lacks the {text[error.start]!r} in line {line}."
        raise WorkspaceError("encoding", message) from None
