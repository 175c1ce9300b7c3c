"""Ends a streamed text at its first stop string."""

from collections.abc import Sequence


class StopStrings:
    """Holds back only a tail that could begin a stop string, so no part of one is ever sent."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._initials = {stop[0] for stop in stops}
        self._held = ""
        self.ended = False
        self.found = ""  # the stop string that ended the text

    def feed(self, text: str) -> str:
        """The text that is now safe to send."""
        if not self._held and self._initials.isdisjoint(text):
            return text
        text = self._held + text
        # The one that ends first wins, so the result doesn't depend on how the text was split.
        found = [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            end, start = min(found)
            self.ended, self._held, self.found = True, "", text[start:end]
            return text[:start]
        safe = next((at for at in range(len(text)) if self._could_begin(text, at)), len(text))
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        """What was held back, once the text has ended by itself."""
        held, self._held = self._held, ""
        return held

    def _could_begin(self, text: str, at: int) -> bool:
        return text[at] in self._initials and any(
            stop.startswith(text[at:]) for stop in self._stops
        )
