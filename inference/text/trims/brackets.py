"""Follows brackets and quotes in any language, well enough for a few lines."""

OPENERS, CLOSERS, QUOTES = "([{", ")]}", "\"'`"
STRING_PREFIXES = "bBfFrRuU"


class Nesting:
    """A string ends with its line, so that a stray quote misleads only that far."""

    def __init__(self, quote: str = "", depth: int = 0) -> None:
        self.quote = quote  # that of the string it is in
        self.depth = depth  # brackets that are open
        self.unmatched = ""  # the closers of brackets that it didn't see open
        self.previous = ""
        self._escaped = False

    def read(self, text: str) -> "Nesting":
        for character in text:
            if character == "\n" or self.closes_string(character):
                self.quote = ""
            elif not self.quote:
                self._read_code(character)
            self._escaped = character == "\\" and not self._escaped
            self.previous = character
        return self

    def closes_string(self, character: str) -> bool:
        return character == self.quote and not self._escaped

    def _read_code(self, character: str) -> None:
        if character in OPENERS:
            self.depth += 1
        elif character in CLOSERS and self.depth:
            self.depth -= 1
        elif character in CLOSERS:
            self.unmatched += character
        elif character in QUOTES:
            in_word = self.previous.isalnum() and self.previous not in STRING_PREFIXES
            self.quote = "" if in_word and character == "'" else character
