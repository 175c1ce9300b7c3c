"""The frames that a client sends, and the prompts that they stand for."""

from abc import abstractmethod
from typing import Annotated, Any

from inference.limits import MAX_CONTEXT_FILES, MAX_MESSAGES
from inference.request import Chat, Completion, Edit, SourceFile
from playground.api.chat import ChatFields, ChatMessage
from playground.api.options import Options
from playground.api.websocket.run_frames import FollowFrame, RunFrame
from playground.parsing.reading import at_most
from playground.parsing.strict import FrameId, Items, Strict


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
