"""A file's bytes as the editor's text, and the way back that keeps the unchanged lines."""

import io
import tokenize
from contextlib import suppress

from charset_normalizer import from_bytes

from agent.workspace.source import Source
from playground import limits
from playground.workspaces.errors import WorkspaceError

BOM = "\ufeff"
# These codecs keep the mark as a character, so it goes back as it came.
MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")


def encoding_of(path: str, data: bytes) -> str:
    """One that gives these very bytes back. Empty for a file that is binary or too large."""
    if len(data) > limits.EDITABLE_BYTES:
        return ""
    if marked := next((name for name in MARKED if data.startswith(BOM.encode(name))), None):
        return marked if _fits(data, marked) else ""
    if b"\0" in data:
        return ""
    if _fits(data, declared := _declared(path, data)):
        return declared
    guesses = [match.encoding for match in from_bytes(data, preemptive_behaviour=False)]
    # A few accents fit many code pages equally well, and this one is by far the most used.
    if guesses and _is_mostly_ascii_words(data):
        guesses.insert(0, "cp1252")
    return next((name for name in guesses if _fits(data, name)), "")


def decode(data: bytes, encoding: str) -> str:
    """With LF for every line ending, and no byte order mark."""
    return with_lf(data.decode(encoding).removeprefix(BOM))


def encode(text: str, old: bytes, old_encoding: str, encoding: str) -> bytes:
    """`text` with the line endings and the byte order mark that `old` has."""
    before = old.decode(old_encoding)
    if "\r" in before:
        source = Source(before.encode(), "utf-8", decode(old, old_encoding))
        return source.encode(text).decode().encode(encoding)
    return (BOM + text if before.startswith(BOM) else text).encode(encoding)


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_encodable(path: str, text: str, encoding: str) -> None:
    try:
        text.encode(encoding)
    except UnicodeEncodeError as error:
        line = text.count("\n", 0, error.start) + 1
        message = f"{path} is in {encoding}, which lacks the {text[error.start]!r} in line {line}."
        raise WorkspaceError("encoding", message) from None


def _declared(path: str, data: bytes) -> str:
    if path.endswith(".py"):
        with suppress(SyntaxError):
            return tokenize.detect_encoding(io.BytesIO(data).readline)[0].removesuffix("-sig")
    return "utf-8"


def _fits(data: bytes, encoding: str) -> bool:
    try:
        text = data.decode(encoding)
        return "\0" not in text and text.encode(encoding) == data
    except (UnicodeError, LookupError):
        return False


def _is_mostly_ascii_words(data: bytes) -> bool:
    """Whether the other bytes stand alone, as accents do, and not in runs, as other scripts do."""
    runs = data.translate(bytes(32 if byte < 128 else 120 for byte in range(256))).split()
    return sum(map(len, runs)) <= 1.5 * len(runs)
