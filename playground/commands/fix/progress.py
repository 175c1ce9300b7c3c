"""Shows a run in a terminal: a line for each step, the reply as it is written, and diffs."""

import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from agent import Event, Result, Step, Writing
from playground.commands.fix import wording

PHASE_COLUMNS = 9
REPLY_LINES = 8
DETAIL_LINES = 8
REFRESHES_PER_SECOND = 10
QUICK_PHASES = ("plan", "read", "revise", "review")  # without the model, they take no time
DIFF_STYLES = {"--- ": "bold", "+++ ": "bold", "@@": "cyan", "+": "green", "-": "red"}

# Controls but tab and newline, marks that reorder text, and the stand-ins for undecodable bytes.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


class Display(Protocol):
    def show(self, event: Event) -> None:
        """Shows a step of the run, or the next piece of the model's reply."""

    def note(self, subject: str, sentence: str) -> None:
        """Shows something that is no step of the run, such as which model is used."""

    def loading(self) -> AbstractContextManager[None]:
        """Shows for the length of the block that the model is being loaded."""


@dataclass
class PartialReply:
    """The model's reply so far. As in `stats`, its speed leaves out the first pass."""

    attempt: int
    place: str
    text: str
    began: float = field(default_factory=time.monotonic)
    later_tokens: int = 0
    seconds: float = 0.0

    def extend(self, piece: Writing) -> None:
        self.text += piece.text
        self.later_tokens += piece.tokens
        self.seconds = time.monotonic() - self.began


class Progress:
    def __init__(self, *, stderr: bool = True) -> None:
        self._console = Console(stderr=stderr, highlight=False)
        self._spinner = Spinner("dots" if self._console.encoding.startswith("utf") else "line")
        self._began = time.monotonic()
        self._doing = "Working"
        self._reply: PartialReply | None = None
        self._loading_seconds = 0.0

    @contextmanager
    def live(self) -> Iterator[None]:
        """Keeps a status below the lines for the length of the block, where that can be drawn."""
        self._began, self._doing, self._reply = time.monotonic(), "Working", None
        if not self._console.is_interactive:
            yield
            return
        with Live(
            get_renderable=self._status,
            console=self._console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=REFRESHES_PER_SECOND,
        ):
            yield

    def show(self, event: Event) -> None:
        if isinstance(event, Step):
            self._reply = None
            self._doing = "Working"
            self._show_step(event)
        elif self._reply and self._reply.attempt == event.attempt:
            self._reply.extend(event)
        else:
            self._reply = PartialReply(event.attempt, event.place, event.text)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Shows that the model loads, and leaves that time out of the step that it is in."""
        began, self._doing = time.monotonic(), "Loading the model"
        yield
        self._loading_seconds, self._doing = time.monotonic() - began, "Asking the model"

    def note(self, subject: str, sentence: str) -> None:
        """Shows a line about something that is not a step of the run."""
        self._line(Text(subject, "dim"), Text(visible(sentence), "dim"))

    def conclude(self, result: Result) -> None:
        colour = "green" if result.tests_pass else "yellow" if result.brings_change else "red"
        if result.status == "answered":
            self.say(f"\n{result.message}\n")
        else:
            self.say(result.message, f"bold {colour}")
        if totals := wording.totals(result):
            self.say(totals)

    def say(self, sentence: str, style: str = "") -> None:
        self._console.print(Text(visible(sentence), style), soft_wrap=True)

    def diff(self, diff: str) -> None:
        self._console.print(coloured_diff(diff), soft_wrap=True)

    def _show_step(self, step: Step) -> None:
        colour = "red" if not step.ok else "green" if step.phase in ("test", "review") else "cyan"
        seconds, self._loading_seconds = max(0, step.seconds - self._loading_seconds), 0.0
        summary = Text(visible(step.summary))
        if step.tokens or step.phase not in QUICK_PHASES:
            figures = f"({wording.figures(step.tokens, step.tokens_per_second, seconds)})"
            fits = PHASE_COLUMNS + summary.cell_len + len(figures) < self._console.width
            gap = "\n" if self._console.is_terminal and not fits else " "
            summary.append(gap + figures, "dim")
        self._line(Text(step.phase, f"bold {colour}"), summary)
        details = list(step.details[:DETAIL_LINES])
        if hidden := len(step.details) - len(details):
            details.append(f"and {hidden:,} more")
        for detail in details:
            self._line(Text(), Text(visible(detail), "dim"))

    def _line(self, label: Text, text: Text) -> None:
        label.align("left", PHASE_COLUMNS)
        if not self._console.is_terminal:  # a log's lines are left whole
            self._console.print(label + text, soft_wrap=True)
            return
        row = Table.grid()
        row.add_column(width=PHASE_COLUMNS)
        row.add_column(overflow="fold")
        row.add_row(label, text)
        self._console.print(row)

    def _status(self) -> RenderableType:
        """Renders the status, on the display's own thread, so the token path does no drawing."""
        words, lines = self._doing, []
        if reply := self._reply:
            words = f"Attempt {reply.attempt}, {reply.place}"
            if reply.seconds:
                words = f"{wording.speed(reply.later_tokens / reply.seconds)}  {words}"
            lines = visible(reply.text).expandtabs(4).rstrip().split("\n")[-REPLY_LINES:]
        elapsed = f"  {time.monotonic() - self._began:.0f} s"
        self._spinner.update(text=Text.assemble(visible(words), (elapsed, "dim")))
        code = (Text(line, "dim", no_wrap=True, overflow="crop") for line in lines)
        return Group(self._spinner, Padding(Group(*code), (0, 0, 0, PHASE_COLUMNS)))


def visible(text: str) -> str:
    """Escapes unsafe characters as Python would, so code and replies can't steer the terminal."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def coloured_diff(diff: str) -> Text:
    """Returns the diff in colours, after an empty line."""
    text = Text("\n")
    for line in visible(diff.replace("\r\n", "\n")).removesuffix("\n").split("\n"):
        styles = (style for start, style in DIFF_STYLES.items() if line.startswith(start))
        text.append(f"{line}\n", next(styles, ""))
    return text
