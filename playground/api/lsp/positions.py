"""Converts an editor's line and column to an offset in the text.

pygls's own conversion also ends lines at form feeds and U+2028. The protocol doesn't.
"""

import re
from itertools import islice

from lsprotocol import types

LINE_BREAK = re.compile(r"\r\n?|\n")
CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


def offset_of(text: str, position: types.Position, encoding: str) -> int:
    """Returns a position's offset, clamped to its line's end and to a character's start."""
    start = 0
    if position.line:
        line_break = next(islice(LINE_BREAK.finditer(text), position.line - 1, None), None)
        start = line_break.end() if line_break else len(text)
    end = LINE_BREAK.search(text, start)
    offset, units = start, 0
    for character in text[start : end.start() if end else None][: position.character]:
        units += width(character, encoding)
        if units > position.character:
            break
        offset += 1
    return offset


def width(text: str, encoding: str) -> int:
    """Returns how many columns the editor counts for this text."""
    codec, unit_bytes = CODECS[encoding]
    return len(text.encode(codec, "surrogatepass")) // unit_bytes
