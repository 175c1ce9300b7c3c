"""Answers one HTTP request with a JSON object, a stream of server-sent events, or an error."""

import asyncio
import itertools
import json
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from inference.client import WorkerInfo
from inference.errors import InferenceError, PromptTooLongError
from inference.events import CallDelta, Delta, Done, Failed, join_calls
from inference.request import Request
from playground import limits
from playground.accounts.gate import Send
from playground.accounts.rate_limits import rate_limiter
from playground.accounts.visitors import Visitor
from playground.api.errors import ERROR_HEADERS, status_of
from playground.api.inference_client import inference_client

Json = dict[str, Any]
ErrorBody = Callable[[InferenceError], Json]
Translate = Callable[[Delta], list[Json]]

EMPTY_DELTA = Delta("", ())  # its translation keeps a silent stream alive
# Another site's page needs a key, and without one it can read only the refusal.
HEADERS = {"access-control-allow-origin": "*", "cache-control": "no-store"}
ID_HEADERS = ("x-request-id", "request-id")  # where OpenAI's clients look, and Anthropic's
Kind = Literal["reasoning", "text", "call"]


class Exchange:
    """One HTTP request in progress. A route generates and replies through this object."""

    def __init__(self, visitor: Visitor, send: Send, error_body: ErrorBody) -> None:
        # The dashboard finds a request by any id that has this one in it.
        self.id = uuid.uuid4().hex
        self.owner = visitor.owner or ""  # an unauthenticated client gets only a refusal
        self.worker = WorkerInfo("")  # one with the model that serves the request
        self.streaming = False
        self._rate_limit_key = visitor.rate_limit_key
        self._send = send
        self._error_body = error_body
        self._writing = asyncio.Lock()
        self._last_write = time.monotonic()
        self._replies = itertools.count()
        self._parts = itertools.count()

    def new_part_id(self) -> str:
        """Returns an id for a tool call or another part of a reply, without its prefix."""
        return f"{self.id}{next(self._parts):x}"

    def charge(self) -> None:
        """Counts one request against the user's limit, and raises if that is spent."""
        rate_limiter().charge(self._rate_limit_key)

    async def generate(
        self, request: Request, translate: Translate | None = None
    ) -> tuple[Delta, Done]:
        """Returns the whole reply and its ending. Cancelling the calling task stops the work.

        With `translate`, each piece is also streamed, as the events that it returns.
        """
        if number := next(self._replies):
            self.charge()  # the first was counted before its body was read
        request_id = f"{self.id}-{number}" if number else self.id
        request = replace(request, id=request_id, model=await self._choose_model(request.model))
        keeping_alive = asyncio.create_task(self._keep_alive(translate)) if translate else None
        deltas = []
        try:
            async with aclosing(inference_client().stream(request)) as events:
                while not isinstance(event := await anext(events), Done | Failed):
                    if isinstance(event, Delta) and (event.text or event.reasoning or event.calls):
                        if self.worker.state != "ready":  # the request has waited for one
                            await self._choose_model(self.worker.model)
                        deltas.append(event)
                        if translate:
                            await self.events(translate(event))
            async with self._writing:  # so that no event is cancelled while it is being sent
                pass
        finally:
            if keeping_alive:
                keeping_alive.cancel()
        if isinstance(event, Failed):
            if event.context:
                raise PromptTooLongError(event.message, event.prompt_tokens, event.context)
            raise InferenceError(event.code, event.message)
        return _joined(deltas), event

    async def reply(
        self, body: Any, status: int = 200, headers: dict[str, str] | None = None
    ) -> None:
        content = _compact(body).encode()
        described = {"content-type": "application/json", "content-length": str(len(content))}
        await self._start(status, described | (headers or {}))
        await self._send({"type": "http.response.body", "body": content})

    async def events(self, bodies: list[Json]) -> None:
        """Sends events. The headers wait for the first, so an early failure keeps its status."""
        if bodies:
            await self._stream("".join(map(_event, bodies)), more=True)

    async def end_events(self, last_word: str = "") -> None:
        await self._stream(f"data: {last_word}\n\n" if last_word else "", more=False)

    async def fail(self, error: InferenceError, headers: dict[str, str] | None = None) -> None:
        body = self._error_body(error)
        if self.streaming:
            await self.events([body])
            await self.end_events()
        else:
            await self.reply(body, status_of(error.code), ERROR_HEADERS.get(error.code, headers))

    async def _choose_model(self, name: str) -> str:
        """Returns the model to ask, or "" if only one runs. A made-up name means the first."""
        workers = await inference_client().models()
        self.worker = workers.get(name) or next(iter(workers.values()), self.worker)
        return self.worker.model if len(workers) > 1 else ""

    async def _keep_alive(self, translate: Translate) -> None:
        """Keeps a silent stream alive with real events, as idle timers don't see comments.

        While no worker is ready it begins no stream, so that `no_worker` keeps its status.
        """
        while True:
            await asyncio.sleep(limits.KEEP_ALIVE_INTERVAL / 5)
            with suppress(InferenceError):  # the request meets it too
                if not self.streaming:
                    await self._choose_model(self.worker.model)
            is_silent = time.monotonic() - self._last_write >= limits.KEEP_ALIVE_INTERVAL
            if is_silent and (self.streaming or self.worker.state == "ready"):
                await self.events(translate(EMPTY_DELTA))

    async def _stream(self, text: str, more: bool) -> None:
        async with self._writing:
            if not self.streaming:
                self.streaming = True
                headers = {"content-type": "text/event-stream", "x-accel-buffering": "no"}
                await self._start(200, headers)
            body = text.encode()
            await self._send({"type": "http.response.body", "body": body, "more_body": more})
            self._last_write = time.monotonic()

    async def _start(self, status: int, headers: dict[str, str]) -> None:
        headers = HEADERS | dict.fromkeys(ID_HEADERS, self.id) | headers
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": pairs})


def _joined(deltas: list[Delta]) -> Delta:
    calls = join_calls(piece for delta in deltas for piece in delta.calls)
    return Delta(
        "".join(delta.text for delta in deltas),
        (),
        reasoning="".join(delta.reasoning for delta in deltas),
        calls=tuple(
            CallDelta(index, call.arguments, call.name) for index, call in enumerate(calls)
        ),
    )


def _event(body: Json) -> str:
    """Returns a server-sent event, which is named for its `type` if it has one."""
    name = f"event: {body['type']}\n" if "type" in body else ""
    return f"{name}data: {_compact(body)}\n\n"


def _compact(body: Any) -> str:
    """Returns ASCII JSON with no spaces. llama.vim trips on a space, and others on U+2028."""
    return json.dumps(body, separators=(",", ":"), ensure_ascii=True)


@dataclass
class Part:
    """A part of a reply: the reasoning, the text, or a tool call, whose `text` is its arguments."""

    index: int
    id: str
    kind: Kind
    name: str = ""
    text: str = ""


class PartWriter(ABC):
    """Turns deltas into events that announce each part's start and end. A subclass words them."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self.parts: list[Part] = []
        self._has_begun = False

    def write(self, delta: Delta) -> list[Json]:
        events = self.begin() + (self.keep_alive() if delta is EMPTY_DELTA else [])
        pieces: list[tuple[Kind, str, str]] = [
            ("reasoning", "", delta.reasoning),
            ("text", "", delta.text),
        ]
        pieces += [("call", call.name, call.arguments) for call in delta.calls]
        for kind, name, text in pieces:
            if name or (text and not (self.parts and self.parts[-1].kind == kind)):
                events += self.close_last()
                self.parts.append(Part(len(self.parts), self._exchange.new_part_id(), kind, name))
                events += self.open_part(self.parts[-1])
            if text:
                self.parts[-1].text += text
                events += self.extend_part(self.parts[-1], text)
        return events

    def begin(self) -> list[Json]:
        """Returns the stream's first events, or an empty list after the first call."""
        has_begun, self._has_begun = self._has_begun, True
        return [] if has_begun else self.open_reply()

    def close_last(self) -> list[Json]:
        return self.close_part(self.parts[-1]) if self.parts else []

    @abstractmethod
    def open_reply(self) -> list[Json]: ...

    @abstractmethod
    def keep_alive(self) -> list[Json]: ...

    @abstractmethod
    def open_part(self, part: Part) -> list[Json]: ...

    @abstractmethod
    def extend_part(self, part: Part, text: str) -> list[Json]: ...

    @abstractmethod
    def close_part(self, part: Part) -> list[Json]: ...
