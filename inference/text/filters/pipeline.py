"""Lines up a completion's filters, and defines those for indentation and for repetition."""

import re
from collections.abc import Sequence

from inference.request import Completion
from inference.text.detokenizer import StopStrings, TextFilter
from inference.text.filters.cursor import TAB, Cursor
from inference.text.filters.statement import StatementFilter
from inference.text.filters.suffix import SuffixFilter

FENCE = "```"  # with it, a chat model leaves the code and starts to talk
PROSE = (".md", ".mdx", ".markdown")

LONGEST_MARGIN = 200  # a longer one is passed on, to be seen for the loop that it is
_SPACES = re.compile(r"\n( {2,})[^\s*]")  # a star goes on with a comment

REPEAT = 120  # characters of whole lines. Less may be meant, as the rows of a small table are
RUN = 160  # characters within a line. Less may be a ruler
LONGEST_UNIT = RUN // 4  # of such a run
LOOKBACK = 4000  # characters back in which a line is looked for


def completion_filters(
    completion: Completion, stops: Sequence[str], markers: Sequence[str]
) -> list[TextFilter]:
    """Returns a completion's filters, in order."""
    # `markers` are what the prompt is built with. Spelled out, one ends a file that has none.
    cursor = Cursor.between(completion.prefix, completion.suffix, completion.path)
    markers = markers if completion.path.lower().endswith(PROSE) else [*markers, FENCE]
    nearby = cursor.nearby
    filters: list[TextFilter] = [
        StopStrings([*stops, *(marker for marker in markers if marker not in nearby)]),
        IndentationFilter(cursor),
        RepetitionFilter(cursor.typed),
    ]
    if not completion.open_ended:
        filters.append(
            StatementFilter(cursor, completion.n_indent, completion.t_max_predict_ms / 1000)
        )
    return [*filters, SuffixFilter(cursor)]


class IndentationFilter:
    """Indents a reply's lines as the file does: with tabs, or with spaces.

    A margin that starts the file's way is left alone, since the rest may be alignment.
    """

    def __init__(self, cursor: Cursor) -> None:
        self._nearby = cursor.nearby
        self._margin: str | None = None if cursor.typed else ""  # held, at the start of a line
        self._unit: str | None = None
        self.ended = False

    def feed(self, text: str) -> str:
        sent = ""
        for piece in re.findall(r"\n|[ \t]+|[^\n \t][^\n]*", text.replace("\r", "")):
            if self._margin is not None and not piece.strip(" \t"):
                self._margin += piece
                if len(self._margin) > LONGEST_MARGIN:
                    sent, self._margin = sent + self.flush(), None
            else:
                sent += self.flush() + piece
                self._margin = "" if piece == "\n" else None
        return sent

    def flush(self) -> str:
        margin = self._margin
        if not margin:
            return ""
        if self._unit is None:  # only now, since most replies' first token has no margin
            self._unit = _unit(self._nearby)
        if not self._unit or margin[0] == self._unit[0]:
            return margin
        if self._unit == "\t":
            return margin.replace(" " * TAB, "\t")
        return margin.replace("\t", self._unit)


def _unit(text: str) -> str:
    """Returns one level of the text's indentation, or nothing if it has none, or both kinds."""
    widths, tabs = {len(spaces) for spaces in _SPACES.findall(text)}, "\n\t" in text
    if tabs == bool(widths):
        return ""
    return "\t" if tabs else " " * min(*widths, TAB)


class RepetitionFilter:
    """Ends a reply that loops. Repeated lines are held back, so only the first round is sent."""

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
                self._sent = self._sent[-LOOKBACK:] + line + line_break
                released += line + line_break
            self.ended = len(self._held) >= max(period, REPEAT) if self._held else self._runs_on()
            if self.ended:
                break
        return released

    def flush(self) -> str:
        """Returns the held lines, since a reply that ends by itself meant its repeats."""
        return self._held

    def _period(self) -> int:
        """Returns how far back the held lines stand already, or 0 if they are new."""
        if not self._sent.endswith("\n"):
            return 0
        start = (self._sent + self._held[:-1]).rfind(f"\n{self._held}")
        return len(self._sent) - 1 - start if start >= 0 else 0

    def _runs_on(self) -> bool:
        end = self._sent[-RUN:]
        if len(end) < RUN or "\n" in end:
            return False
        return end.find(end[: RUN - LONGEST_UNIT], 1) > 0
