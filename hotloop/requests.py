"""Defines a client's requests. Each sends its frame at once, and returns a stream of replies."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Literal, NotRequired, TypedDict, TypeVar, Unpack

S = TypeVar("S")


class CalledFunction(TypedDict):
    name: str
    arguments: str  # a JSON object, as text


class ToolCall(TypedDict):
    id: str
    type: Literal["function"]
    function: CalledFunction


class Message(TypedDict):
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    reasoning: NotRequired[str]
    tool_calls: NotRequired[list[ToolCall]]
    tool_call_id: NotRequired[str]


class Options(TypedDict, total=False):
    max_tokens: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    seed: int
    stop: str | list[str]
    prediction: str
    model: str


class ChatOptions(Options, total=False):
    """The further settings of a chat, each in the form that OpenAI's chat completions take."""

    tools: list[dict[str, Any]]
    tool_choice: str | dict[str, Any]
    parallel_tool_calls: bool
    response_format: dict[str, Any]
    reasoning_effort: str
    chat_template_kwargs: dict[str, bool]


class Requests(ABC, Generic[S]):
    def complete(
        self,
        prefix: str,
        suffix: str = "",
        *,
        path: str = "",
        context: Mapping[str, str] | None = None,
        **options: Unpack[Options],
    ) -> S:
        """Asks what goes between `prefix` and `suffix`. `context` has other files, by path."""
        files = [{"path": name, "text": text} for name, text in (context or {}).items()]
        return self._ask(
            "complete", prefix=prefix, suffix=suffix, path=path, context=files, **options
        )

    def chat(self, messages: str | Sequence[Message], **options: Unpack[ChatOptions]) -> S:
        """Asks for the assistant's next message. A string counts as one message from the user."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return self._ask("chat", messages=list(messages), **options)

    def edit(self, text: str, instruction: str, *, path: str = "", **options: Unpack[Options]) -> S:
        """Asks for `text` to be changed as `instruction` says."""
        return self._ask("edit", text=text, instruction=instruction, path=path, **options)

    def run(
        self,
        files: Mapping[str, str] | None = None,
        task: str = "",
        *,
        test_seconds: int | None = None,
        test_command: str = "",
        edit_tests: bool = False,
        may_delete: bool = False,
        continues: str | None = None,
        workspace: str | None = None,
    ) -> S:
        """Starts the agent on these files. Without a task, it makes their tests pass.

        `continues` is the `run` of an earlier run's `Queued`. Then `files` may be left out, and
        are that run's files with its change. `workspace` is the id of a playground workspace,
        whose files stand in for `files`.
        """
        options = {
            "test_seconds": test_seconds,
            "test_command": test_command or None,
            "edit_tests": edit_tests or None,
            "may_delete": may_delete or None,
            "continues": continues,
            "workspace": workspace,
        }
        # An older server refuses a field that it doesn't know, even an empty one.
        given = {name: value for name, value in options.items() if value is not None}
        return self._ask("run", files=None if files is None else dict(files), task=task, **given)

    def follow(self, run: str, after: int = -1) -> S:
        """Streams a run's replies whose `seq` is above `after`. `run` comes from its `Queued`."""
        return self._ask("follow", run=run, after=after)

    @abstractmethod
    def _ask(self, kind: str, **fields: Any) -> S: ...
