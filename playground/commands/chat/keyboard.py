"""Reads what the user types in a terminal: messages with history and completion, and yes or no."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from playground.data_folder import DataFolder
from playground.errors import SetupError

HISTORY_FILE = "chat-history"
COMPLETIONS = 50
ANSWERS = {"y": True, "yes": True, "n": False, "no": False}
_MENTION = re.compile(r"(?<!\S)@(\S*)\Z")


class Keyboard:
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
