"""`/v1/messages`, whole or as a stream, `/v1/messages/count_tokens`, and their errors."""

import json
from dataclasses import replace
from functools import partial
from typing import Any

from inference.errors import InferenceError, PromptTooLongError
from inference.events import Done
from inference.request import Request
from playground.api.anthropic.bodies import MessagesBody, read_body, signature_of
from playground.api.errors import MORE_ROOM, status_of
from playground.api.exchange import Exchange, Json, Part, PartWriter
from playground.parsing.reading import Responder

FRONT = "anthropic"
DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}
ERROR_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


def create(exchange: Exchange, fields: Json) -> Responder:
    body = read_body(fields)
    return partial(_write, exchange, body, body.request(body.chat(), exchange.owner, FRONT))


def count_tokens(exchange: Exchange, fields: Json) -> Responder:
    body = read_body(fields)
    request = body.request(body.chat(), exchange.owner, FRONT)
    return partial(_count, exchange, replace(request, count_only=True))


def error_body(error: InferenceError) -> dict[str, Any]:
    status, message = status_of(error.code), str(error)
    if isinstance(error, PromptTooLongError):  # Claude Code reads the two counts, and compacts
        counts = f"{error.prompt_tokens} tokens > {error.context - 1} maximum"
        message = f"prompt is too long: {counts}. {MORE_ROOM}"
    kind = ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message, "code": error.code}}


async def _write(exchange: Exchange, body: MessagesBody, request: Request) -> None:
    writer = MessageWriter(exchange, body)
    whole, done = await exchange.generate(request, writer.write if body.stream else None)
    if body.stream:
        await exchange.events(writer.close_reply(done))
        await exchange.end_events()
    else:
        writer.write(whole)
        await exchange.reply(writer.message(done))


async def _count(exchange: Exchange, request: Request) -> None:
    _, done = await exchange.generate(request)
    await exchange.reply({"input_tokens": done.stats.prompt_tokens})


class MessageWriter(PartWriter):
    def __init__(self, exchange: Exchange, body: MessagesBody) -> None:
        super().__init__(exchange)
        self._max_tokens = body.max_tokens
        self._hides_reasoning = body.thinking.display == "omitted"

    def message(self, done: Done) -> Json:
        content = [self._block(part) for part in self.parts]
        whole = {"model": done.stats.model, "content": content, "usage": _usage(done)}
        return self._empty_message() | whole | self._ending(done)

    def open_reply(self) -> list[Json]:
        return [{"type": "message_start", "message": self._empty_message()}]

    def keep_alive(self) -> list[Json]:
        return [{"type": "ping"}]

    def open_part(self, part: Part) -> list[Json]:
        block = self._block(part) | ({"signature": ""} if part.kind == "reasoning" else {})
        return [{"type": "content_block_start", "index": part.index, "content_block": block}]

    def extend_part(self, part: Part, text: str) -> list[Json]:
        if part.kind == "reasoning" and self._hides_reasoning:
            return []
        return [_delta(part, *DELTAS[part.kind], text)]

    def close_part(self, part: Part) -> list[Json]:
        stop = {"type": "content_block_stop", "index": part.index}
        if part.kind != "reasoning":
            return [stop]
        return [_delta(part, "signature_delta", "signature", self._block(part)["signature"]), stop]

    def close_reply(self, done: Done) -> list[Json]:
        ending = {"type": "message_delta", "delta": self._ending(done), "usage": _usage(done)}
        return [*self.begin(), *self.close_last(), ending, {"type": "message_stop"}]

    def _empty_message(self) -> Json:
        return {
            "id": f"msg_{self._exchange.id}",
            "type": "message",
            "role": "assistant",
            "model": self._exchange.worker.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def _block(self, part: Part) -> Json:
        if part.kind == "text":
            return {"type": "text", "text": part.text}
        if part.kind == "reasoning":
            shown, hidden = ("", part.text) if self._hides_reasoning else (part.text, "")
            return {"type": "thinking", "thinking": shown, "signature": signature_of(hidden)}
        try:
            arguments = json.loads(part.text)
        except ValueError:  # the call has only begun, or was cut short
            arguments = {}
        return {"type": "tool_use", "id": f"toolu_{part.id}", "name": part.name, "input": arguments}

    def _ending(self, done: Done) -> Json:
        if done.finish_reason == "length":
            is_at_limit = done.stats.output_tokens == self._max_tokens
            reason = "max_tokens" if is_at_limit else "model_context_window_exceeded"
        elif done.finish_reason == "tool_calls":
            reason = "tool_use"
        else:
            reason = "stop_sequence" if done.stop_string else "end_turn"
        return {"stop_reason": reason, "stop_sequence": done.stop_string or None}


def _delta(part: Part, kind: str, field: str, text: str) -> Json:
    delta = {"type": kind, field: text}
    return {"type": "content_block_delta", "index": part.index, "delta": delta}


def _usage(done: Done) -> Json:
    """Returns Anthropic's `usage`, whose `input_tokens` leaves out the cached tokens."""
    stats = done.stats
    return {
        "input_tokens": stats.prompt_tokens - stats.cached_tokens,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": stats.cached_tokens,
        "output_tokens": stats.output_tokens,
    }
