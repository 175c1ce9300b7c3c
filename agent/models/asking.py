"""Asks the model for one reply at a time, within the budgets."""

import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass

from agent import limits
from agent.budget import Ledger
from agent.errors import EndOfRun, RejectedReply
from agent.models.client import ModelClient
from agent.polling import polling
from inference.events import Delta, Done, Failed, Stats
from inference.request import Completion, Edit, Request

# Another try can succeed after these. Any other failure ends the run.
PASSING_TROUBLES = frozenset({"prompt_too_long", "out_of_memory"})


@dataclass(frozen=True)
class Question:
    prompt: Edit | Completion
    max_tokens: int
    prediction: str = ""
    is_answered: Callable[[str], bool] = lambda _: False  # by the text so far: the rest is unwanted


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool
    stats: Stats


class Model:
    def __init__(self, client: ModelClient, ledger: Ledger, owner: str, seed: int) -> None:
        self._client = client
        self._ledger = ledger
        self._owner = owner
        self._seed = seed

    def ask(self, question: Question, temperature: float, show: Callable[[Delta], None]) -> Reply:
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
        with self._watched(request.id), closing(self._client.stream(request)) as events:
            for event in events:
                if isinstance(event, Delta) and not answered:
                    text += event.text
                    show(event)
                    if answered := question.is_answered(text):
                        self._client.cancel(request.id)  # unlike closing, this brings the stats
                elif isinstance(event, Done):
                    self._ledger.add(event.stats)
                    self._ledger.check()
                    return Reply(text, event.finish_reason != "stop" and not answered, event.stats)
                elif isinstance(event, Failed):
                    if event.code in PASSING_TROUBLES:
                        raise RejectedReply(f"never came: {event.message.removesuffix('.')}")
                    raise EndOfRun("error", event.message)
        raise EndOfRun("error", "The model's reply broke off. Try again.")

    def _watched(self, request_id: str) -> AbstractContextManager[None]:
        """A request sends nothing while it waits in the queue, so a thread must cancel it."""

        def look() -> None:
            if self._ledger.interrupted():
                self._client.cancel(request_id)

        return polling(look, limits.CANCEL_POLL)
