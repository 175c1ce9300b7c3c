"""Guesses the encoding of a text that isn't UTF-8."""

import codecs

from charset_normalizer import from_bytes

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
