"""Finds a file's encoding: the one that it declares, or else charset-normalizer's guess."""

import codecs
import re
from pathlib import PurePosixPath

from agent.workspace.code_pages import CODE_PAGES, fits, guessed_encoding
from playground import limits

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
