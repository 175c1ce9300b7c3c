"""The frames that a client sends, and how a message is parsed into one or refused.

playground/runs/validation.py checks the sizes in a `run` frame.
"""

import json
import re
import reprlib
from abc import abstractmethod
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from inference.limits import MAX_CONTEXT_FILES, MAX_MESSAGES
from inference.request import Chat, Completion, Edit, SourceFile
from playground import limits
from playground.api.chat import ChatFields, ChatMessage
from playground.api.options import Options
from playground.errors import RefusalError
from playground.parsing.reading import (
    InvalidInputError,
    TooManyPartsError,
    at_most,
    read_model,
    read_object,
)
from playground.parsing.strict import FrameId, Items, Strict
from playground.runs.options import RunOptions

LARGEST_ID = 2**53 - 1  # JavaScript would round a larger one

# Quotes inside JSON strings are escaped, so this matches only a key.
ID_MEMBER = re.compile(r'[{,]\s{0,99}"id"\s*:\s*("(?:[^"\\]|\\.){1,999}"|-?[0-9]{1,16})\s*[,}]')


class GenerationFrame(Options):
    id: FrameId

    @abstractmethod
    def prompt(self) -> Completion | Chat | Edit: ...


class ContextFile(Strict):
    path: str
    text: str


class CompleteFrame(GenerationFrame):
    prefix: str
    suffix: str | None = None
    path: str | None = None
    context: Annotated[Items[ContextFile], at_most(MAX_CONTEXT_FILES, "context files")] | None = (
        None
    )

    def prompt(self) -> Completion:
        context = tuple(SourceFile(file.path, file.text) for file in self.context or ())
        return Completion(self.prefix, self.suffix or "", self.path or "", context)


class ChatFrame(GenerationFrame, ChatFields):
    messages: Annotated[Items[ChatMessage], at_most(MAX_MESSAGES, "messages")]

    _prompt: Chat

    def model_post_init(self, context: Any) -> None:
        """Builds the prompt where the frame is parsed, which for a long one is in a thread."""
        self._prompt = self.chat(self.messages)

    def prompt(self) -> Chat:
        return self._prompt


class EditFrame(GenerationFrame):
    text: str
    instruction: str
    path: str | None = None

    def prompt(self) -> Edit:
        return Edit(self.text, self.instruction, self.path or "")


class CancelFrame(Strict):
    id: FrameId


class FeedbackFrame(Strict):
    id: FrameId
    accepted: bool


class AuthFrame(Strict):
    id: FrameId | None = None
    key: str


class RunFrame(Strict):
    id: FrameId
    task: str | None = None
    files: Annotated[dict[str, str], Field(fail_fast=True)] | None = None
    workspace: str | None = None
    test_seconds: Annotated[int, Field(ge=1, le=limits.RUN_TEST_SECONDS)] | None = None
    test_command: str | None = None
    edit_tests: bool | None = None
    may_delete: bool | None = None
    continues: str | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.files is None and self.workspace is None and self.continues is None:
            raise ValueError("files is required, unless the run has workspace or continues.")
        if self.files is not None and self.workspace is not None:
            raise ValueError("A run takes files or a workspace, and this one has both.")
        return self

    def options(self, *, outside_model: bool) -> RunOptions:
        return RunOptions(
            test_seconds=self.test_seconds,
            test_command=(self.test_command or "").strip(),
            edit_tests=bool(self.edit_tests),
            may_delete=bool(self.may_delete),
            outside_model=outside_model,
            continues=self.continues,
        )


class FollowFrame(Strict):
    id: FrameId
    run: str
    after: Annotated[int, Field(ge=-1)] | None = None


RequestFrame = CompleteFrame | ChatFrame | EditFrame | RunFrame | FollowFrame
Frame = RequestFrame | CancelFrame | FeedbackFrame | AuthFrame

FRAME_TYPES: dict[str, type[Frame]] = {
    "complete": CompleteFrame,
    "chat": ChatFrame,
    "edit": EditFrame,
    "run": RunFrame,
    "follow": FollowFrame,
    "cancel": CancelFrame,
    "feedback": FeedbackFrame,
    "auth": AuthFrame,
}


class FrameError(RefusalError):
    """Refuses a frame. `frame_id` is the frame's id, if that could be read."""

    def __init__(self, code: str, message: str, frame_id: FrameId | None = None) -> None:
        super().__init__(code, message)
        self.frame_id = frame_id


def parse_frame(text: str | None) -> Frame:
    """Returns the frame in a message, or raises `FrameError`. A binary message's `text` is None."""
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
    except InvalidInputError as error:
        raise FrameError("invalid_request", str(error), frame_id) from None


def _json_object(text: str | None) -> dict[str, Any]:
    if text is None:
        raise FrameError("invalid_frame", "This frame is binary. Send JSON in a text frame.")
    try:
        return read_object(text, "frame")
    except TooManyPartsError as error:
        raise FrameError("invalid_request", str(error), find_id(text)) from None
    except InvalidInputError as error:
        raise FrameError("invalid_frame", str(error)) from None


def _is_id(value: object) -> bool:
    if isinstance(value, str):
        return 0 < len(value) <= limits.ID_CHARACTERS
    return type(value) is int and abs(value) <= LARGEST_ID


def find_id(text: str) -> FrameId | None:
    """Returns the id near either end of a frame too large to parse, so its sender stops waiting."""
    if member := ID_MEMBER.search(text[:4096]) or ID_MEMBER.search(text[-4096:]):
        with suppress(ValueError):
            if _is_id(frame_id := json.loads(member[1])):
                return frame_id
    return None
