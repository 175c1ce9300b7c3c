"""Keeps a stream of keystrokes from starving the work that they interrupt."""

from inference import limits


class Turns:
    """Waiting earns a share of its time, and running spends it.

    Once the longest pause has been earned, the work is protected until it has spent all of it.
    """

    def __init__(self) -> None:
        self._earned = 0.0
        self.protected = False

    def waited(self, seconds: float) -> None:
        self._earned += seconds * limits.PROTECTED_SHARE
        self.protected |= self._earned >= limits.LONGEST_PAUSE * limits.PROTECTED_SHARE

    def advanced(self, seconds: float) -> None:
        self._earned = max(self._earned - seconds, 0)
        self.protected &= self._earned > 0
