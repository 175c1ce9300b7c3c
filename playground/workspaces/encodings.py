"""Finds a file's encoding, and turns its bytes into the editor's text and back.

The encoding is the one that it declares, or else charset-normalizer's guess. Lines that the editor
leaves unchanged keep their bytes.
"""

import codecs
import re
from pathlib import PurePosixPath

from agent.workspace.source import CODE_PAGES, Source, fits, guessed_encoding
from playground import limits
from playground.errors import WorkspaceError

BOM = "\ufeff"
# These codecs keep a byte order mark as a character, so it is saved as it came.
# UTF-32's mark begins with UTF-16's, so it is looked for first.
UNICODE = ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
# The encodings that a person may choose.
OFFERED = {
    "utf-8": "Unicode",
    **CODE_PAGES,
    "iso8859-1": "Western European, Latin-1",
    "iso8859-15": "Western European, Latin-9",
    "mac-roman": "Western European, Mac",
    "cp850": "Western European, DOS",
    "cp437": "United States, DOS",
    **dict.fromkeys(UNICODE[1:], "Unicode"),
}
DECLARED_WITHIN = 1024  # characters from a file's start

_NAME = r"(?P<name>[-\w.]+)"
_CODING_LINE = re.compile(
    rf"\A\ufeff?(?:[ \t\f]*(?:#[^\r\n]*)?(?:\r\n?|\n))??[ \t\f]*#[^\r\n]*?coding[:=][ \t]*{_NAME}",
    re.ASCII,
)
_XML = re.compile(rf"""\A\ufeff?<\?xml[^>]*?encoding\s*=\s*["']{_NAME}""", re.ASCII)
_META = re.compile(rf"""<meta\s[^>]*?charset\s*=\s*["']?{_NAME}""", re.ASCII | re.IGNORECASE)
_DECLARATIONS = {
    **dict.fromkeys((".py", ".pyi", ".pyw", ".rb"), _CODING_LINE),
    **dict.fromkeys((".html", ".htm"), _META),
    ".css": re.compile(rf'\A\ufeff?@charset "{_NAME}', re.ASCII),
}
SAMPLE_CHARACTERS = 60

_NEWLINE = re.compile(r"\r\n?|\n")


def encoding_of(path: str, data: bytes) -> str:
    """Returns the encoding of `data`, or an empty string if it is binary or too large to edit."""
    if len(data) > limits.EDITABLE_BYTES:
        return ""
    marked = next((name for name in UNICODE if data.startswith(BOM.encode(name))), "")
    stated = marked or declared(path, data[:DECLARED_WITHIN].decode("latin-1")) or "utf-8"
    if fits(data, stated):
        return stated
    return guessed_encoding(data)


def declared(path: str, text: str) -> str:
    """Returns the encoding that a text declares, or an empty string if it names no usable one."""
    if not (found := _declaration(path, text)):
        return "utf-8" if _DECLARATIONS.get(_suffix(path)) is _CODING_LINE else ""
    name = re.sub(r"-(?:unix|dos|mac|sig)$", "", found["name"])  # as Emacs and Python write them
    try:
        # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
        return codecs.lookup(name).name if "# <a>".encode(name) == b"# <a>" else ""
    except (LookupError, UnicodeError):
        return ""


def declaring_utf8(path: str, text: str) -> str:
    """Returns the text with its declaration, if it has one, changed to name UTF-8."""
    found = _declaration(path, text)
    if not found or declared(path, text) == "utf-8":
        return text
    return f"{text[: found.start('name')]}utf-8{text[found.end('name') :]}"


def _declaration(path: str, text: str) -> re.Match[str] | None:
    return _DECLARATIONS.get(_suffix(path), _XML).search(text[:DECLARED_WITHIN])


def _suffix(path: str) -> str:
    return PurePosixPath(path).suffix.lower()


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
