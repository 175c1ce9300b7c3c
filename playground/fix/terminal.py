"""Keeps the user's code and the model's replies from steering the terminal that shows them."""

import re

# Controls but tab and newline, marks that reorder text, and the stand-ins for undecodable bytes.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def visible(text: str) -> str:
    """The text with each such character spelt out, as Python would write it."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)
