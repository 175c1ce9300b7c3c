"""A conversation with the agent: its turns and commands, and what becomes of each turn's change."""

import re
import threading
import uuid
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Protocol

from agent import AgentError, Project, Result, Turn
from playground import limits
from playground.commands.chat.change import Change, Folder, data_of
from playground.commands.fix.local_agent import CANCELLED, LocalAgent
from playground.commands.fix.progress import Display
from playground.errors import SetupError
from playground.workspaces.paths import list_briefly

COMMANDS = {
    "fix": "Make the tests pass",
    "undo": "Go back a turn: take its change out of the files, and forget it",
    "apply": "Offer the last change again, after a no",
    "new": "Forget the conversation, and keep the files as they are",
}
COMMAND = re.compile(r"/([a-z]+)(?:\s+(.*))?", re.DOTALL)  # and not a path, as in a traceback

ChangeState = Literal["none", "declined", "unwritten", "written"]
_NOT_WRITTEN = {
    "declined": "The user declined this change, so the files do not have it.",
    "unwritten": "This change was not written, so the files do not have it.",
}


class UserInterface(Display, Protocol):
    """What a conversation needs of the terminal or the editor that shows it."""

    def working(self) -> AbstractContextManager[None]:
        """Shows for the length of the block that the agent is at work."""

    def report(self, result: Result) -> None:
        """Shows how a run ended, and how far to trust it."""

    def approves(self, question: str, change: Change) -> bool:
        """Shows the change, and returns whether the user wants it made."""

    def wrote(self, sentence: str) -> None:
        """Says that the approved change has been made."""

    def say(self, sentence: str) -> None:
        """Tells the user something."""

    def complain(self, sentence: str) -> None:
        """Tells the user why something could not be done."""


@dataclass
class _TurnRecord:
    """A finished turn, and what became of its change."""

    task: str
    result: Result
    change: Change | None  # as it was written, once it is
    state: ChangeState = "none"
    edited_since: tuple[str, ...] = ()  # by the user, before the next turn began

    def as_turn(self) -> Turn:
        """Returns what a follow-up is told, which must not contradict the files that it sees."""
        status: str = self.result.status
        message, diff = self.result.message, self.result.diff
        if self.state in _NOT_WRITTEN:
            status, message = self.state, _NOT_WRITTEN[self.state]
        elif self.change and set(self.change.paths).intersection(self.edited_since):
            diff = ""
        if self.edited_since:
            message += f" After that, the user changed {list_briefly(self.edited_since)}."
        # The diff of a file that isn't UTF-8 holds its bytes, which no model can be sent.
        return Turn(self.task, status, message, diff.encode(errors="replace").decode())


class Conversation:
    """Runs each turn on the files as they are then, and writes only an approved change."""

    def __init__(self, agent: LocalAgent, folder: Folder, ui: UserInterface) -> None:
        self._agent = agent
        self._folder = folder
        self._ui = ui
        self._id = uuid.uuid4()  # by which the dashboard joins its turns
        self._turns: list[_TurnRecord] = []
        self._known: dict[str, int] = {}  # a hash of each file, as the last turn left it

    @property
    def paths(self) -> list[str]:
        """The text files that the project had when it was last read."""
        return sorted(self._known)

    def begin(self) -> None:
        """Reads the folder, and raises `AgentError` or `SetupError` if it can't be used."""
        self._read("")

    def respond(self, words: str, cancel: threading.Event) -> None:
        """Takes a task or a command, and returns once it has been dealt with, or cancelled."""
        words = words.encode(errors="replace").decode().strip()  # no half of a surrogate pair
        try:
            if command := COMMAND.fullmatch(words):
                self._command(command[1], command[2], cancel)
            elif words:
                self._turn(words, cancel)
            else:
                raise AgentError("Say what to do, or ask a question. /fix makes the tests pass.")
        except (AgentError, SetupError) as error:
            # Ctrl-C also ends the programs that look the project over.
            self._ui.complain(CANCELLED.message if cancel.is_set() else str(error))

    def _command(self, name: str, rest: str | None, cancel: threading.Event) -> None:
        actions: dict[str, Callable[[threading.Event], None]] = {
            "fix": partial(self._turn, ""),
            "undo": self._undo,
            "apply": self._apply,
            "new": self._forget,
        }
        if name not in actions:
            known = ", ".join(f"/{known}" for known in COMMANDS)
            raise AgentError(f"/{name} is not a command. There are {known}.")
        if rest:
            raise AgentError(f"/{name} takes nothing after it.")
        actions[name](cancel)

    def _turn(self, task: str, cancel: threading.Event) -> None:
        with self._ui.working(), self._agent.reserved(self._ui, cancel) as is_ours:
            if not is_ours:
                raise AgentError(CANCELLED.message)
            project = self._read(task)
            earlier = [turn.as_turn() for turn in self._turns[-limits.EARLIER_TURNS :]]
            result = self._agent.run(project, task, self._ui, cancel, earlier, self._id)
        change = Change.of(project, result) if result.brings_change else None
        self._turns.append(turn := _TurnRecord(task, result, change))
        self._ui.report(result)
        if change:
            self._offer(turn, change, cancel)

    def _read(self, task: str) -> Project:
        project = self._agent.read(self._folder.root, self._ui)
        self._agent.prepare(project, self._ui)
        project = self._folder.as_seen(project, task)
        known = {path: hash(source.data) for path, source in project.version.sources.items()}
        edited = {path for path, _ in known.items() ^ self._known.items()}
        self._known = known
        if self._turns and edited:
            self._note_edits(edited)
            self._ui.note("project", f"Changed since the last turn: {list_briefly(sorted(edited))}")
        return project

    def _note_edits(self, paths: Iterable[str]) -> None:
        for last in self._turns[-1:]:
            last.edited_since = tuple(sorted({*last.edited_since, *paths}))

    def _apply(self, cancel: threading.Event) -> None:
        """Offers the latest change again, even if questions were asked after it."""
        last = next((each for each in reversed(self._turns) if each.change), None)
        if not (last and last.change) or last.state == "written":
            raise AgentError("No change is waiting to be written.")
        self._ui.report(last.result)
        self._offer(last, last.change, cancel)

    def _offer(self, turn: _TurnRecord, change: Change, cancel: threading.Event) -> None:
        turn.state = "unwritten"
        if cancel.is_set() or not self._ui.approves(_question(change), change):
            turn.state = "declined"
            self._ui.say("Nothing was written. Say what should be different, or /apply it.")
            return
        try:
            written = self._write(change)
        except AgentError as error:
            raise AgentError(f"{error} Ask again, or /apply it once that is put right.") from None
        turn.change, turn.state = written, "written"
        merged = [p for p in written.paths if data_of(written.after[p]) != data_of(change.after[p])]
        kept = (
            f" Your edits to {list_briefly(merged)} were kept, and are untested." if merged else ""
        )
        self._ui.wrote(f"{_summary(written)}{kept}")

    def _undo(self, cancel: threading.Event) -> None:
        if not self._turns:
            raise AgentError("There is no turn to go back from.")
        last = self._turns[-1]
        if last.change and last.state == "written":
            back = last.change.reversed()
            if (back := back.onto(self._folder.read(back.paths))).paths:
                if not self._ui.approves(f"Put back {list_briefly(back.paths)}?", back):
                    self._ui.say("Nothing was written, and the turn stays.")
                    return
                self._ui.wrote(_summary(self._write(back)))
        self._turns.pop()
        self._note_edits(last.edited_since)
        headline = last.task.partition("\n")[0] or COMMANDS["fix"]
        self._ui.say(f"Went back to before: {headline}")

    def _forget(self, cancel: threading.Event) -> None:
        self._turns.clear()
        self._id = uuid.uuid4()
        self._ui.say("The conversation starts again. The files stay as they are.")

    def _write(self, change: Change) -> Change:
        """Returns the change as it was written: the user may have gone on editing meanwhile."""
        written = change.onto(self._folder.read(change.paths))
        modes = self._folder.modes(written.paths)
        self._folder.write(written)
        for path in written.paths:
            if (data := data_of(written.after[path])) is None:
                self._known.pop(path, None)
            else:
                self._known[path] = hash(data)
        return replace(written, modes=modes)


def _question(change: Change) -> str:
    words = " and ".join(_parts(change, "change", "delete"))
    return f"{words[:1].upper()}{words[1:]}?"


def _summary(change: Change) -> str:
    said = " ".join(f"{part}." for part in _parts(change, "Wrote", "Deleted"))
    return said or "The files have that change already."


def _parts(change: Change, writing: str, deleting: str) -> list[str]:
    """Returns each of the two verbs with the files that it is about, if there are any."""
    written = [path for path in change.paths if change.after[path]]
    deleted = [path for path in change.paths if not change.after[path]]
    parts = ((writing, written), (deleting, deleted))
    return [f"{verb} {list_briefly(paths)}" for verb, paths in parts if paths]
