"""Asks the model for one reply at a time, within the budgets."""

import json
import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from agent import limits
from agent.budget import Ledger
from agent.errors import EndOfRun, PromptTooLong, RejectedReply
from agent.journal import Journal
from agent.models.client import ModelClient
from agent.polling import polling
from inference.events import CallDelta, Delta, Done, Failed, join_calls
from inference.request import Chat, Completion, Edit, Message, Request, ResponseFormat, ToolCall

Form = TypeVar("Form", bound=BaseModel)


@dataclass(frozen=True)
class Question:
    prompt: Chat | Edit | Completion
    max_tokens: int
    prediction: str = ""
    is_answered: Callable[[str], bool] = lambda _: False  # by the text so far: the rest is unwanted


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool
    calls: tuple[ToolCall, ...] = ()


class Model:
    def __init__(
        self, client: ModelClient, ledger: Ledger, journal: Journal, owner: str, seed: int
    ) -> None:
        self._client = client
        self._ledger = ledger
        self._journal = journal
        self._owner = owner
        self._seed = seed

    def ask(self, question: Question, temperature: float, subject: str) -> Reply:
        """`subject` tells the user what is being written. Raises `RejectedReply` if none comes."""
        self._ledger.begin_attempt()
        request = Request(
            id=uuid.uuid4().hex,
            owner=self._owner,
            prompt=question.prompt,
            seed=self._seed * 1_000_003 + self._ledger.attempts,
            max_tokens=min(question.max_tokens, self._ledger.tokens_left),
            temperature=temperature,
            top_p=limits.TOP_P if temperature else None,
            prediction=question.prediction,
            front="agent",
        )
        text, answered = "", False
        pieces: list[CallDelta] = []
        with self._watched(request.id), closing(self._client.stream(request)) as events:
            for event in events:
                if isinstance(event, Delta) and not answered:
                    text += event.text
                    pieces += event.calls
                    self._journal.write(subject, event)
                    if answered := question.is_answered(text):
                        self._client.cancel(request.id)  # unlike closing, this brings the stats
                elif isinstance(event, Done):
                    self._ledger.add(event.stats)
                    self._journal.count(event.stats)
                    self._ledger.check()
                    ended = answered or event.finish_reason in ("stop", "tool_calls")
                    return Reply(text, not ended, join_calls(pieces))
                elif isinstance(event, Failed):
                    raise _trouble(event)
        raise EndOfRun("error", "The model's reply broke off. Try again.")

    def ask_json(self, messages: Sequence[Message], form: type[Form], subject: str) -> Form:
        """Returns a reply in that form. An outside server may need several tries at it."""
        chat = Chat(tuple(messages), response_format=ResponseFormat(json.dumps(schema_of(form))))
        problem = ""
        for temperature in (0.0, *limits.TEMPERATURES):
            try:
                text = self.ask(Question(chat, limits.JSON_TOKENS), temperature, subject).text
                return form.model_validate_json(text[text.find("{") : text.rfind("}") + 1])
            except PromptTooLong:
                raise
            except RejectedReply as reason:
                problem = str(reason)
            except ValidationError:
                problem = "isn't the JSON that was asked for"
            self._journal.step("revise", f"The reply about {subject} {problem}.", ok=False)
        raise EndOfRun("error", f"The model's reply about {subject} {problem}.")

    def _watched(self, request_id: str) -> AbstractContextManager[None]:
        """A request sends nothing while it waits in the queue, so a thread must cancel it."""

        def look() -> None:
            if self._ledger.interrupted():
                self._client.cancel(request_id)

        return polling(look, limits.CANCEL_POLL)


def schema_of(form: type[BaseModel]) -> dict[str, Any]:
    """Returns the form's JSON schema with no references or titles, which only confuse a model."""
    schema = form.model_json_schema()
    known = schema.pop("$defs", {})

    def plain(part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        part = known[part["$ref"].rpartition("/")[2]] if "$ref" in part else part
        return {key: plain(value) for key, value in part.items() if key not in ("title", "default")}

    return dict(plain(schema))


def _trouble(failure: Failed) -> Exception:
    """Another try can succeed after a full context or a full memory. Anything else ends the run."""
    if failure.code == "prompt_too_long":
        return PromptTooLong(failure.message)
    if failure.code == "out_of_memory":
        return RejectedReply(f"never came: {failure.message.removesuffix('.')}")
    return EndOfRun("error", failure.message)
