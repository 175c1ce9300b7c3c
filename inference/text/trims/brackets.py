"""Follows the brackets of a text as it is written, and passes over its strings and comments."""

import re
from collections import deque
from functools import lru_cache

from inference.text.trims.syntax import FIRST_CHARACTERS

OPENERS, CLOSERS = "([{", ")]}"
LOOKBEHIND = 8  # the most characters before a literal that decide whether it is one
_BOUNDARIES = f"{OPENERS}{CLOSERS},\n"  # no literal's opener has one, so code before one is settled
_UNSETTLED = 32  # characters, which is longer than any literal's opener in real code
_MAY_OPEN = re.compile(FIRST_CHARACTERS)
_BRACKET = re.compile(f"[{re.escape(OPENERS + CLOSERS)}]")
_PLAIN = re.compile(r"[\w ]{4}")  # a character that ends such a run opens and closes nothing
_RULER = re.compile(r"([-=*_~.+])\1{3}")  # nor does one that draws a line on


class Brackets:
    """Counts the brackets of a text that has no strings or comments."""

    def __init__(self, depth: int = 0) -> None:
        self.depth = depth  # brackets that are open
        self.unmatched = ""  # the closers of brackets that it didn't see open

    def read(self, text: str) -> "Brackets":
        for character in _BRACKET.findall(text):
            if character in OPENERS:
                self.depth += 1
            elif self.depth:
                self.depth -= 1
            else:
                self.unmatched += character
        return self


class Scanner:
    """Knows whether the text so far ends in code, or inside a string or a comment.

    A later character can change the reading of earlier ones: `'a` may become a character or a
    lifetime. So the text since the last bracket is matched again as it grows.
    """

    def __init__(self, literals: re.Pattern[str], text: str = "") -> None:
        """`literals` is from `syntax.literals_in`."""
        self._literals = literals
        self._text = text
        self._settled = 0
        self.literal: re.Match[str] | None = None  # the one that is open
        self._match_again()

    def read(self, text: str) -> str:
        """Adds the text, and returns its characters that are code."""
        if not (_MAY_OPEN.search(text) or _MAY_OPEN.search(self._text, self._settled)):
            self._text += text
            self._settled = len(self._text)
            return text
        code = ""
        for character in text:
            self._text += character
            is_plain = _PLAIN.fullmatch(self._text[-4:]) or _RULER.fullmatch(self._text[-4:])
            if not self.literal if is_plain else self._match_again():
                code += character
                self._settled = len(self._text) if character in _BOUNDARIES else self._settled
        return code

    def is_code(self, character: str) -> bool:
        """Returns whether the character would be code, if it came next."""
        return not self._at_end(self._text + character)

    def closer_in(self, text: str) -> slice | None:
        """Returns where the text would close the open literal, if it came next."""
        found = self.literal and self._literals.match(self._text + text, self.literal.start())
        if not found or not found.lastgroup or _is_open(found):
            return None
        start, end = (at - len(self._text) for at in found.span(found.lastgroup))
        return slice(start, end) if start >= 0 else None

    def _match_again(self) -> bool:
        """Returns whether the last character is code."""
        last = self._at_end(self._text)
        self.literal = last if last and _is_open(last) else None
        if len(self._text) - self._settled > 2 * _UNSETTLED:
            self._settle_before(len(self._text) - _UNSETTLED)
        return not last

    def _settle_before(self, horizon: int) -> None:
        """Keeps a long stretch without brackets from being matched again at each character."""
        found = self._literals.finditer(self._text, self._settled)
        reaching = next((literal for literal in found if literal.end() >= horizon), None)
        self._settled = min(reaching.start(), horizon) if reaching else horizon

    def _at_end(self, text: str) -> re.Match[str] | None:
        last = deque(self._literals.finditer(text, self._settled), maxlen=1)
        return last[0] if last and last[0].end() == len(text) else None


@lru_cache(maxsize=8)  # the lines above the cursor stay the same from key to key
def left_open(literals: re.Pattern[str], lines: str) -> str:
    """Returns a line that opens the string or comment that these whole lines end in, if any."""
    literal = Scanner(literals, lines).literal
    if not (literal and literal.lastgroup):
        return ""
    start = literal.start()
    prefix = re.search(r"[\w@$]*\Z", lines[max(start - LOOKBEHIND, 0) : start])  # as Rust's r#"
    return f"{prefix[0] if prefix else ''}{literal[literal.lastgroup]}\n"


def _is_open(literal: re.Match[str]) -> bool:
    return (literal.lastgroup or "").startswith("open")
