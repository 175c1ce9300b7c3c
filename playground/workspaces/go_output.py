"""Turns the events of `go test -json` back into what `go test -v` prints, as they arrive."""

import json
from collections.abc import Callable


class GoOutput:
    def __init__(self, listener: Callable[[str], None]) -> None:
        self._listener = listener
        self._rest = ""  # a line that has not ended yet

    def __call__(self, piece: str) -> None:
        *lines, self._rest = (self._rest + piece).split("\n")
        if text := "".join(map(_printed, lines)):
            self._listener(text)


def _printed(line: str) -> str:
    """Returns an event's output, or a plain line as it is: `go` prints its own errors so."""
    try:
        return str(json.loads(line).get("Output", ""))
    except (ValueError, AttributeError):
        return f"{line}\n"
