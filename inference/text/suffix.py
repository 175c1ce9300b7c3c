"""Ends a completion where it meets the text after the cursor, for models that can't see it."""

OPENERS, CLOSERS = "([{", ")]}"
MOST_LINE_BREAKS = 4  # before the suffix's first line of code, that are matched with it


class SuffixTrim:
    """Passes text on until it writes what the suffix already holds.

    That is the suffix's first line of code, or a bracket that the rest of the cursor's line closes.
    In the middle of a line it is also a line break, unless the cursor is between brackets. Nothing
    counts while a bracket of the completion's own is open.
    """

    def __init__(self, prefix: str, suffix: str) -> None:
        line_so_far = prefix.rpartition("\n")[2].strip()
        rest_of_line = suffix.partition("\n")[0].rstrip()
        self._endings = [closer for closer in CLOSERS if _closes(rest_of_line, closer)]
        if line_so_far and rest_of_line:
            between_brackets = rest_of_line.lstrip()[0] in CLOSERS
            self._endings += [rest_of_line] if between_brackets else [rest_of_line, "\n"]
        elif suffix.strip():
            blank, line = next(
                (n, line) for n, line in enumerate(suffix.split("\n")) if line.strip()
            )
            breaks = range(min(blank, 1), min(blank, MOST_LINE_BREAKS) + 1)
            self._endings += ["\n" * count + line.rstrip() + "\n" for count in breaks]
        self._initials = {ending[0] for ending in self._endings}
        self._depth = 0
        self._held = ""
        self.ended = False

    def feed(self, text: str) -> str:
        """The text that is now safe to send."""
        text, self._held = self._held + text, ""
        for at, character in enumerate(text):
            if self._depth == 0 and character in self._initials:
                rest = text[at:]
                if any(rest.startswith(ending) for ending in self._endings):
                    self.ended = True
                    return text[:at]
                if any(ending.startswith(rest) for ending in self._endings):
                    self._held = rest
                    return text[:at]
            if character in OPENERS:
                self._depth += 1
            elif character in CLOSERS and self._depth:
                self._depth -= 1
        return text

    def flush(self) -> str:
        """What was held back, unless it is the suffix's line, short of only its line break."""
        held, self._held = self._held, ""
        return "" if held + "\n" in self._endings else held


def _closes(line: str, closer: str) -> bool:
    """Whether the line closes a bracket that was opened before it."""
    opener, depth = OPENERS[CLOSERS.index(closer)], 0
    for character in line:
        depth += (character == opener) - (character == closer)
        if depth < 0:
            return True
    return False
