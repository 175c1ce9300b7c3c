"""Turns a websocket message into a frame, or into an error that names the cause."""

import json
import re
import reprlib
from contextlib import suppress
from typing import Any

from playground import limits
from playground.api.websocket.frames import FRAME_TYPES, Frame, FrameId
from playground.parsing.reading import TooManyPartsError, UnreadableError, read_model, read_object

LARGEST_ID = 2**53 - 1  # JavaScript would round a larger one

# Quotes inside JSON strings are escaped, so this matches only a key.
ID_MEMBER = re.compile(r'[{,]\s{0,99}"id"\s*:\s*("(?:[^"\\]|\\.){1,999}"|-?[0-9]{1,16})\s*[,}]')


class FrameError(Exception):
    """`frame_id` is the frame's own id, where it had one that could be read."""

    def __init__(self, code: str, message: str, frame_id: FrameId | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.frame_id = frame_id


def parse_frame(text: str | None) -> Frame:
    """`text` is None for a binary message."""
    fields = _json_object(text)
    frame_id = fields.get("id") if _is_id(fields.get("id")) else None
    kind = fields.pop("type", None)
    if not isinstance(kind, str) or kind not in FRAME_TYPES:
        found = "is missing" if kind is None else f"is {reprlib.repr(kind)}"
        message = f"type {found}, and must be one of: {', '.join(FRAME_TYPES)}."
        raise FrameError("invalid_request", message, frame_id)
    if frame_id is None and (kind != "auth" or fields.get("id") is not None):
        raise FrameError(
            "invalid_request",
            f"id must be a string of 1 to {limits.ID_CHARACTERS} characters, or a whole number.",
        )
    try:
        return read_model(FRAME_TYPES[kind], fields)
    except UnreadableError as error:
        raise FrameError("invalid_request", str(error), frame_id) from None


def _json_object(text: str | None) -> dict[str, Any]:
    if text is None:
        raise FrameError("invalid_frame", "This frame is binary. Send JSON in a text frame.")
    try:
        return read_object(text, "frame")
    except TooManyPartsError as error:
        raise FrameError("invalid_request", str(error), find_id(text)) from None
    except UnreadableError as error:
        raise FrameError("invalid_frame", str(error)) from None


def _is_id(value: object) -> bool:
    if isinstance(value, str):
        return 0 < len(value) <= limits.ID_CHARACTERS
    return type(value) is int and abs(value) <= LARGEST_ID


def find_id(text: str) -> FrameId | None:
    """The id near either end of a frame that is too large to parse, so its sender stops waiting."""
    if member := ID_MEMBER.search(text[:4096]) or ID_MEMBER.search(text[-4096:]):
        with suppress(ValueError):
            if _is_id(frame_id := json.loads(member[1])):
                return frame_id
    return None
