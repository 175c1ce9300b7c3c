"""The frames that a client sends, and the requests that they stand for.

These check shapes and types. Ranges and sizes are the same for every front, so
inference/validation.py checks those.
"""

import secrets
import uuid
from abc import abstractmethod
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from inference.request import Chat, Completion, Edit, Message, Request, SourceFile
from playground.api.run_frames import FollowFrame, RunFrame
from playground.api.strict import FrameId, Items, Strict


def _as_list(stop: object) -> object:
    return [stop] if isinstance(stop, str) else stop


class GenerationFrame(Strict):
    id: FrameId
    max_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: Annotated[int, Field(ge=0, le=2**63 - 1)] | None = None
    stop: Annotated[Items[str] | None, BeforeValidator(_as_list)] = None
    prediction: str | None = None

    @abstractmethod
    def prompt(self) -> Completion | Chat | Edit: ...

    def request(self, owner: str) -> Request:
        return Request(
            id=uuid.uuid4().hex,
            owner=owner,
            prompt=self.prompt(),
            seed=secrets.randbits(63) if self.seed is None else self.seed,
            max_tokens=self.max_tokens,
            temperature=self.temperature,
            top_k=self.top_k,
            top_p=self.top_p,
            stop=tuple(self.stop or ()),
            prediction=self.prediction or "",
        )


class ContextFile(Strict):
    path: str
    text: str


class CompleteFrame(GenerationFrame):
    prefix: str
    suffix: str | None = None
    path: str | None = None
    context: Items[ContextFile] | None = None

    def prompt(self) -> Completion:
        context = tuple(SourceFile(file.path, file.text) for file in self.context or ())
        return Completion(self.prefix, self.suffix or "", self.path or "", context)


class ChatMessage(Strict):
    role: Literal["system", "user", "assistant"]
    content: str


class ChatFrame(GenerationFrame):
    messages: Items[ChatMessage]

    def prompt(self) -> Chat:
        return Chat(tuple(Message(message.role, message.content) for message in self.messages))


class EditFrame(GenerationFrame):
    text: str
    instruction: str
    path: str | None = None

    def prompt(self) -> Edit:
        return Edit(self.text, self.instruction, self.path or "")


class CancelFrame(Strict):
    id: FrameId


RequestFrame = CompleteFrame | ChatFrame | EditFrame | RunFrame | FollowFrame
Frame = RequestFrame | CancelFrame

FRAME_TYPES: dict[str, type[Frame]] = {
    "complete": CompleteFrame,
    "chat": ChatFrame,
    "edit": EditFrame,
    "run": RunFrame,
    "follow": FollowFrame,
    "cancel": CancelFrame,
}
