"""`hotloop chat`: the conversation in a terminal."""

import os
import re
import signal
import sys
import termios
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from rich.text import Text

from agent import AgentError, Event, Result
from playground.commands.chat.change import Change, Folder
from playground.commands.chat.conversation import COMMANDS, Conversation
from playground.commands.fix import wording
from playground.commands.fix.command import INTERRUPTED
from playground.commands.fix.local_agent import LocalAgent, folder_named
from playground.commands.fix.options import AgentOptions
from playground.commands.fix.progress import Progress, visible
from playground.commands.processes.supervisor import stop_on_signals
from playground.config import Config
from playground.data_folder import DataFolder
from playground.errors import SetupError

ALL_COMMANDS = {**COMMANDS, "help": "List the commands and keys", "quit": "Leave"}
KEYS = {
    "@": "Name a file. Tab completes it",
    "Ctrl+C": "Stop the turn, or clear the line",
    "Ctrl+D": "Leave",
    "Alt+Enter": "Start a new line",
    "Up, Ctrl+R": "Find an earlier message",
}
WELCOME = "Say what to do, or ask a question. Nothing is written until you say yes. /help has more."
# Without their slash too, as these words alone are never meant for the agent.
LEAVING = ("/quit", "/exit", "quit", "exit")
HELPING = ("/help", "help", "?")
HISTORY_FILE = "chat-history"
COMPLETIONS = 50
ANSWERS = {"y": True, "yes": True, "n": False, "no": False}
_MENTION = re.compile(r"(?<!\S)@(\S*)\Z")


def chat(config: Config, options: AgentOptions, folder: str) -> int:
    """Talks until the user leaves, and returns the exit status."""
    root = Path(os.path.realpath(folder_named(folder)))
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise SetupError("hotloop chat needs a terminal. In a script, use hotloop fix --task.")
    stop_on_signals(lambda *_: sys.exit(INTERRUPTED))
    try:
        with LocalAgent(config, options, "chat") as agent:
            Terminal(config, agent, root).talk()
    except AgentError as error:
        raise SetupError(str(error)) from None
    return 0


class Terminal(Progress):
    """The `UserInterface` of a terminal. Steps are shown as `hotloop fix` shows them."""

    def __init__(self, config: Config, agent: LocalAgent, root: Path) -> None:
        super().__init__(stderr=False)
        self._conversation = Conversation(agent, Folder(root), self)
        with self.live():
            self._conversation.begin()
        self._keyboard = Keyboard(config.folder, ALL_COMMANDS, lambda: self._conversation.paths)
        self._cancel = threading.Event()
        self._is_working = False
        self._shown = ""  # the diff that is on the screen already

    def talk(self) -> None:
        signal.signal(signal.SIGINT, self._interrupt)
        self.say(WELCOME)
        with suppress(EOFError):
            while (words := self._next_message()).lower() not in LEAVING:
                if words.lower() in HELPING:
                    self._help()
                elif words:
                    self._respond(words)
                else:
                    self.say("/help lists the commands, and Ctrl+D leaves.", "dim")

    @contextmanager
    def working(self) -> Iterator[None]:
        with _without_echo(), self.live():
            self._is_working = True
            try:
                yield
            finally:
                self._is_working = False

    def show(self, event: Event) -> None:
        super().show(wording.as_draft(event))

    def say(self, sentence: str, style: str = "") -> None:
        """Breaks prose between its words. Lines of code stay whole, to be copied."""
        is_code = False
        for line in visible(sentence).split("\n"):
            is_code ^= line.lstrip().startswith("```")
            self._console.print(Text(line, style), soft_wrap=is_code)

    def report(self, result: Result) -> None:
        """Shows the diff and then the message, so that a long diff doesn't hide the message."""
        if result.diff:
            self.diff(result.diff)
        self.conclude(result)
        if trust := wording.trust(result):
            self.say(trust, "bold")
        self._shown = result.diff

    def approves(self, question: str, change: Change) -> bool:
        shown, self._shown = self._shown, ""
        if (diff := change.diff()) != shown:
            self.diff(diff)
        return self._keyboard.confirm(visible(question))

    def wrote(self, sentence: str) -> None:
        self.say(sentence, "green")

    def complain(self, sentence: str) -> None:
        self.say(sentence, "red")

    def _next_message(self) -> str:
        self.say("")
        return self._keyboard.message()

    def _respond(self, words: str) -> None:
        self._cancel, self._shown = threading.Event(), ""
        try:
            self._conversation.respond(words, self._cancel)
        except KeyboardInterrupt:
            self.complain("The turn was dropped.")

    def _interrupt(self, *_: object) -> None:
        """Handles Ctrl+C: the first cancels the turn, the next drops it. Neither cuts a write."""
        if self._is_working and self._cancel.is_set():
            self._is_working = False
            raise KeyboardInterrupt
        self._cancel.set()

    def _help(self) -> None:
        entries = {**{f"/{name}": text for name, text in ALL_COMMANDS.items()}, **KEYS}
        width = max(map(len, entries))
        for name, text in entries.items():
            self.say(f"{name:{width}}  {text}")


@contextmanager
def _without_echo() -> Iterator[None]:
    """Turns echo off: a key would move the cursor, and leave part of the status on screen."""
    before = termios.tcgetattr(sys.stdin)
    quiet = [*before[:3], before[3] & ~termios.ECHO, *before[4:]]
    termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
    try:
        yield
    finally:
        with suppress(termios.error):  # the terminal may have been closed
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)


class Keyboard:
    """Reads what the user types: messages with history and completion, and yes or no."""

    def __init__(
        self, data: DataFolder, commands: Mapping[str, str], paths: Callable[[], list[str]]
    ) -> None:
        """Takes each command's description, and a function that lists the files for @."""
        keys = KeyBindings()

        @keys.add("escape", "enter")
        def break_line(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text("\n")

        self._messages: PromptSession[str] = PromptSession(
            "> ",
            history=_history(data),
            completer=_Completer(commands, paths),
            key_bindings=keys,
            prompt_continuation="  ",
            reserve_space_for_menu=5,
        )
        self._answers: PromptSession[str] = PromptSession()

    def message(self) -> str:
        """Returns the next message. Ctrl+C gives an empty one, and Ctrl+D raises `EOFError`."""
        try:
            return self._messages.prompt(handle_sigint=False).strip()
        except KeyboardInterrupt:
            return ""

    def confirm(self, question: str) -> bool:
        """Asks yes or no. Keys pressed before the question are kept for the next `message`."""
        keys = self._messages.input
        with keys.raw_mode():
            early = get_typeahead(keys) + keys.read_keys()
        try:
            prompt = f"{question} [y/n] "
            while (answer := self._ask(prompt)) not in ANSWERS:
                prompt = "Please type y or n: "
            return ANSWERS[answer]
        except (KeyboardInterrupt, EOFError):
            return False
        finally:
            store_typeahead(keys, early + get_typeahead(keys))

    def _ask(self, prompt: str) -> str:
        return self._answers.prompt(prompt, handle_sigint=False).strip().lower()


class _Completer(Completer):
    def __init__(self, commands: Mapping[str, str], paths: Callable[[], list[str]]) -> None:
        self._commands = commands
        self._paths = paths

    def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        for name, description in self._commands.items():
            if typed and f"/{name}".startswith(typed):
                yield Completion(f"/{name}", -len(typed), display_meta=description)
        if mention := _MENTION.search(typed):
            paths = (path for path in self._paths() if mention[1].lower() in path.lower())
            yield from (Completion(path, -len(mention[1])) for path in islice(paths, COMPLETIONS))


class _LenientHistory(FileHistory):
    def store_string(self, string: str) -> None:
        """Stores a message if it can, since a full disk must not lose the message itself."""
        with suppress(OSError, UnicodeError):
            super().store_string(string)


def _history(data: DataFolder) -> History:
    file = data.path / HISTORY_FILE
    try:
        data.create()
        file.touch(mode=0o600)
        file.open("rb").close()
    except (OSError, SetupError):
        return InMemoryHistory()
    return _LenientHistory(file)
