"""Ends a reply that has begun to say the same thing over and over."""

import re

REPEAT = 120  # characters of whole lines. Less may be meant, as the rows of a small table are
RUN = 160  # characters within a line. Less may be a ruler
LONGEST_UNIT = RUN // 4  # of such a run
REACH = 4000  # characters back in which a line is looked for


class LoopTrim:
    """Holds back lines while they repeat earlier ones, so a loop leaves just its first round."""

    def __init__(self, typed: str) -> None:
        self._sent = f"\n{typed[: RUN // 2]}"  # a run of the user's own is no loop
        self._held = ""
        self.ended = False

    def feed(self, text: str) -> str:
        released = ""
        for piece in re.findall(r"[^\n]*\n|[^\n]+", text):
            self._held += piece
            while self._held and not (period := self._period()):
                line, line_break, self._held = self._held.partition("\n")
                self._sent = self._sent[-REACH:] + line + line_break
                released += line + line_break
            self.ended = len(self._held) >= max(period, REPEAT) if self._held else self._runs_on()
            if self.ended:
                break
        return released

    def flush(self) -> str:
        """A reply that ends by itself meant its repeats."""
        return self._held

    def _period(self) -> int:
        """How far back the held lines stand already, or 0 if they are new."""
        if not self._sent.endswith("\n"):
            return 0
        start = (self._sent + self._held[:-1]).rfind(f"\n{self._held}")
        return len(self._sent) - 1 - start if start >= 0 else 0

    def _runs_on(self) -> bool:
        end = self._sent[-RUN:]
        if len(end) < RUN or "\n" in end:
            return False
        return end.find(end[: RUN - LONGEST_UNIT], 1) > 0
