"""Shows the user's code and the model's replies in a terminal, which they must not steer."""

import re

from rich.text import Text

DIFF_STYLES = {"--- ": "bold", "+++ ": "bold", "@@": "cyan", "+": "green", "-": "red"}

# Controls but tab and newline, marks that reorder text, and the stand-ins for undecodable bytes.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def visible(text: str) -> str:
    """The text with each such character spelt out, as Python would write it."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def coloured_diff(diff: str) -> Text:
    """Returns the diff in colours, after an empty line."""
    text = Text("\n")
    for line in visible(diff.replace("\r\n", "\n")).removesuffix("\n").split("\n"):
        styles = (style for start, style in DIFF_STYLES.items() if line.startswith(start))
        text.append(f"{line}\n", next(styles, ""))
    return text
