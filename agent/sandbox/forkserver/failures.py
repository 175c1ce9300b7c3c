"""Describes an exception for the host: a short message, and the project's own frames."""

from __future__ import annotations

import itertools
import re
import traceback
from collections.abc import Iterable
from os.path import normpath  # bound now, as a test may patch the module
from types import FrameType
from typing import Any

WRAPPERS = {"CollectError", "ConftestImportFailure"}  # pytest's, around the error that matters


class Describer:
    def __init__(self, project: str, message_characters: int, traceback_frames: int) -> None:
        self._prefix = project + "/"
        self._characters = message_characters
        self._frames = traceback_frames

    def relative(self, filename: str) -> str | None:
        """Returns a file's path within the project, or None for a file outside it."""
        path = normpath(filename)
        return path[len(self._prefix) :] if path.startswith(self._prefix) else None

    def exception(self, error: BaseException) -> dict[str, Any]:
        while type(error).__name__ in WRAPPERS and (error.__cause__ or error.__context__):
            error = error.__cause__ or error.__context__ or error
        chain = _chain(error)
        places = [place for link in chain for place in _places(link)]
        missing = [link.name for link in chain if isinstance(link, ModuleNotFoundError)]
        return {
            **self._described(_message(error), places),
            "exception": "MemoryError" if isinstance(error, MemoryError) else type(error).__name__,
            "missing_module": missing[-1] if missing else None,
        }

    def printed(self, text: str) -> dict[str, Any]:
        """Describes an exception of which only the printed traceback is left."""
        found = re.findall(r'File "(.+)", line (\d+)(?:, in (.+))?', text)
        places = [(file, int(line), name or "<module>") for file, line, name in found]
        last = re.findall(r"^([\w.]+)(:.*)?$", text.rpartition('  File "')[2], re.MULTILINE)
        missing = re.search(r"ModuleNotFoundError: No module named '([\w.]+)'", text)
        return {
            **self._described("".join(last[0]) if last else text, places),
            "exception": last[0][0].rpartition(".")[2] if last else None,
            "missing_module": missing and missing[1],
        }

    def stack(self, frame: FrameType | None) -> dict[str, Any]:
        return self._described("", _named(reversed(list(traceback.walk_stack(frame)))))

    def text(self, message: str, *places: tuple[str, int, str]) -> dict[str, Any]:
        return self._described(message, places)

    def _described(self, message: str, places: Iterable[tuple[str, int, str]]) -> dict[str, Any]:
        message = message.replace(self._prefix, "").encode(errors="replace").decode().strip()
        if len(message) > self._characters:
            message = message[: self._characters - 1] + "…"
        frames = [(self.relative(file), line, name) for file, line, name in places]
        # A recursion repeats one frame a thousand times.
        own = [frame for frame, _ in itertools.groupby(frames) if frame[0]]
        return {
            "message": message,
            "frames": own[-self._frames :],
            "exception": None,
            "missing_module": None,
        }


def _chain(error: BaseException) -> list[BaseException]:
    """Returns the error, then what it was raised from, down to the first cause."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and not any(link is seen for seen in chain):
        chain.append(link)
        members = getattr(link, "exceptions", None)
        link = members[0] if isinstance(members, tuple) and members else link.__cause__
        if not isinstance(link, BaseException):
            break
    return chain


def _places(error: BaseException) -> list[tuple[str, int, str]]:
    places = _named(traceback.walk_tb(error.__traceback__))
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places.append((str(error.filename), error.lineno, "<module>"))
    return places


def _named(frames: Iterable[tuple[FrameType, int]]) -> list[tuple[str, int, str]]:
    return [
        (frame.f_code.co_filename, line or frame.f_code.co_firstlineno, frame.f_code.co_name)
        for frame, line in frames
    ]


def _message(error: BaseException) -> str:
    name = type(error).__name__
    try:
        text = str(error)
    except Exception:
        return name
    if isinstance(error, AssertionError) and text.startswith("assert "):
        return text
    return f"{name}: {text}" if text else name
