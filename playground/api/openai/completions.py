"""OpenAI's completions, chat completions and models."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from inference.errors import InferenceError
from inference.events import CallDelta, Delta, Done
from inference.request import Request
from inference.validation import validate
from playground.api.exchange import EMPTY_DELTA, Exchange
from playground.api.inference_client import inference_client
from playground.api.openai.bodies import ChatBody, CompletionBody, read_chat, read_completion
from playground.parsing.reading import InvalidInputError, Responder

STARTED = int(time.time())


def completions(exchange: Exchange, fields: dict[str, Any]) -> Responder:
    return CompletionWriter(exchange, read_completion(fields)).send


def chat_completions(exchange: Exchange, fields: dict[str, Any]) -> Responder:
    return CompletionWriter(exchange, read_chat(fields)).send


async def models(exchange: Exchange, name: str) -> None:
    """Replies with the list of running models, or with the one that `name` names."""
    found = {
        worker.model: {
            "id": worker.model,
            "object": "model",
            "created": STARTED,
            "owned_by": "hotloop",
            "max_model_len": worker.context or None,
        }
        for worker in (await inference_client().models()).values()
    }
    if name and name not in found:
        raise InferenceError("not_found", "No such model is running. /v1/models lists what is.")
    await exchange.reply(found[name] if name else {"object": "list", "data": [*found.values()]})


class CompletionWriter:
    """Generates and sends the choices of one completion or chat, one after another."""

    def __init__(self, exchange: Exchange, body: CompletionBody | ChatBody) -> None:
        self._exchange = exchange
        self._body = body
        self._is_chat = isinstance(body, ChatBody)
        self._id = f"{'chatcmpl' if self._is_chat else 'cmpl'}-{exchange.id}"
        self._created = int(time.time())
        self._endings: list[Done] = []
        self._choices_begun = 0
        self._to_serve = list(self._requests())

    async def send(self) -> None:
        choices = []
        for index, request in enumerate(self._to_serve):
            translate = partial(self._chunks, index) if self._body.stream else None
            whole, done = await self._exchange.generate(request, translate)
            self._endings.append(done)
            if self._body.stream:
                await self._exchange.events(self._chunks(index, EMPTY_DELTA, done))
            else:
                choices.append(self._choice(index, whole, done))
        if not self._body.stream:
            await self._exchange.reply(self._envelope(choices) | {"usage": self._usage()})
            return
        if self._body.stream_options.include_usage:
            await self._exchange.events([self._envelope([]) | {"usage": self._usage()}])
        await self._exchange.end_events("[DONE]")

    def _requests(self) -> Iterator[Request]:
        """Yields a request for each choice. Each prompt is validated before any is served."""
        for prompt in self._body.prompts():
            for choice in range(self._body.n):
                request = self._body.request(prompt, self._exchange.owner, "openai", choice)
                if choice == 0:
                    _validate(request, self._body)
                yield request

    def _chunks(self, index: int, delta: Delta, done: Done | None = None) -> list[dict[str, Any]]:
        return [self._envelope([self._choice(index, delta, done)])]

    def _choice(self, index: int, delta: Delta, done: Done | None) -> dict[str, Any]:
        role = {"role": "assistant"} if index == self._choices_begun else {}
        self._choices_begun = index + 1
        choice: dict[str, Any] = {"index": index, "logprobs": None}
        if self._is_chat:
            choice["delta" if self._body.stream else "message"] = role | self._message(delta)
        else:
            choice["text"] = delta.text
        choice["finish_reason"] = done and done.finish_reason
        return choice | {"notice": done.notice} if done and done.notice else choice

    def _message(self, delta: Delta) -> dict[str, Any]:
        message: dict[str, Any] = {"content": delta.text or (None if delta.calls else "")}
        if delta.reasoning:
            message["reasoning_content"] = delta.reasoning
        if delta.calls:
            message["tool_calls"] = [self._call(piece) for piece in delta.calls]
        return message

    def _call(self, piece: CallDelta) -> dict[str, Any]:
        call: dict[str, Any] = {"function": {"arguments": piece.arguments}}
        if piece.name:
            function = {"name": piece.name, "arguments": piece.arguments}
            call_id = f"call_{self._exchange.new_part_id()}"
            call = {"id": call_id, "type": "function", "function": function}
        return {"index": piece.index, **call} if self._body.stream else call

    def _envelope(self, choices: list[dict[str, Any]]) -> dict[str, Any]:
        kind = "chat.completion.chunk" if self._body.stream else "chat.completion"
        served_by = self._endings[0].stats.model if self._endings else self._exchange.worker.model
        return {
            "id": self._id,
            "object": kind if self._is_chat else "text_completion",
            "created": self._created,
            "model": served_by,
            "choices": choices,
        }

    def _usage(self) -> dict[str, Any]:
        replies = [done.stats for done in self._endings]
        prompts = replies[:: self._body.n]  # a prompt counts once, however many its choices
        predicted = replies if self._body.prediction else []
        read = sum(stats.prompt_tokens for stats in prompts)
        written = sum(stats.output_tokens for stats in replies)
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": sum(s.cached_tokens for s in prompts)},
            "completion_tokens_details": {
                "reasoning_tokens": sum(s.reasoning_tokens for s in replies),
                "accepted_prediction_tokens": sum(s.accepted_draft_tokens for s in predicted),
                "rejected_prediction_tokens": sum(s.rejected_draft_tokens for s in predicted),
            },
        }


def _validate(request: Request, body: CompletionBody | ChatBody) -> None:
    try:
        validate(request)
    except InferenceError as error:
        subject = str(error).split()[0]  # a sentence about one field starts with its name
        param = subject if subject in type(body).model_fields else None
        raise InvalidInputError(str(error), param) from None
