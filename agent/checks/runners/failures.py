"""Reads a failure's message and its frames out of what a tool printed."""

import itertools
import posixpath
import re
from collections.abc import Collection

from agent.sandbox import Failure, Frame
from agent.sandbox.limits import MESSAGE_CHARACTERS, TRACEBACK_FRAMES

SCANNED_LINES = 5000  # the last ones
LINE_CHARACTERS = 1000

ESCAPE_CODE = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_PYTHON = re.compile(r'File "(?P<path>[^"]+)", line (?P<line>\d+)(?:, in (?P<function>\S+))?')
_JAVASCRIPT = re.compile(
    r"^\s+at (?:async )?(?:(?P<function>.+?) \()?(?:file://)?(?P<path>[^()]+?):(?P<line>\d+):\d+"
)
_ANY = re.compile(r"(?:^|[\s(\[]|file://)(?P<path>[\w@+./-]+\.\w+)[:(](?P<line>\d+)")
_STACK_LINE = re.compile(r"^\s+at .*(:\d+:\d+|<anonymous>|native|index \d+)\)?( \{)?$")
_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")
_EXCEPTION = re.compile(r"^(\w*(?:Error|Exception))\b", re.MULTILINE)


def describe(text: str, paths: Collection[str], *, headline: str = "", folder: str = "") -> Failure:
    """Returns the failure that `text` tells of. Its paths may be relative to `folder`.

    Without a `headline` the message is the start of the text. With one, it goes on with the end
    of the text, where a whole command's output sums up.
    """
    text = ESCAPE_CODE.sub("", text)
    lines = [line[:LINE_CHARACTERS] for line in text.splitlines()[-SCANNED_LINES:]]
    message = "\n".join(line for line in lines if not _STACK_LINE.match(line)).strip()
    room = MESSAGE_CHARACTERS - len(headline) - 2
    if len(message) > room:
        message = "…" + message[-room:] if headline else message[:room] + "…"
    exception, missing = _EXCEPTION.search(text), _MISSING_MODULE.search(text)
    return Failure(
        f"{headline}\n{message}".strip(),
        _frames(lines, paths, folder),
        exception[1] if exception else None,
        missing[1] if missing else None,
    )


def _frames(lines: list[str], paths: Collection[str], folder: str) -> tuple[Frame, ...]:
    """Returns the places in the project's files, with the one where the failure arose last."""
    for pattern in (_PYTHON, _JAVASCRIPT, _ANY):
        frames = []
        for found in filter(None, map(pattern.search, lines)):
            places = (
                posixpath.normpath(f"{start or '.'}/{found['path']}") for start in (folder, "")
            )
            path = next((place for place in places if place in paths), None)
            if path and not found["path"].startswith("/"):
                function = found.groupdict().get("function") or ""
                frames.append(Frame(path, int(found["line"]), function))
        if frames:
            if pattern is not _PYTHON:  # the others begin with the innermost, or the first error
                frames.reverse()
            return tuple(frame for frame, _ in itertools.groupby(frames))[-TRACEBACK_FRAMES:]
    return ()
