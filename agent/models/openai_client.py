"""Talks to any OpenAI-compatible server. Importing this module loads the SDK, which is slow."""

import asyncio
import queue
import re
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import openai

from agent.errors import AgentError
from agent.models.openai_replies import TOKEN, StreamedReply
from agent.models.openai_requests import Json, chat_completion, refused_field
from hotloop._loop import LoopThread
from inference.errors import InferenceError
from inference.events import Delta, Done, Event, Failed, Queued
from inference.request import Request

SILENCE_SECONDS = 300.0  # before a reply's first chunk, and between two
CONNECT_SECONDS = 10.0
RETRIES = 5  # by the SDK, once the server has answered. Until then its default ends a typo soon
CUT_RETRIES = 2  # of a stream that broke off, which the SDK leaves to its caller
REASONING_TOKENS = 8192  # on top of a reply's limit, once the model has spent one on reasoning
QUOTED_CHARACTERS = 400
FULL_CONTEXT = re.compile(
    r"context[ _](length|window|size)|(prompt|input) is too long|maximum model length"
    r"|input token count|input tokens exceed",
    re.IGNORECASE,
)
ADVICE = {
    401: "Check HOTLOOP_MODEL_KEY.",
    403: "Check HOTLOOP_MODEL_KEY.",
    404: "Check the model's name, and the address, which usually ends in /v1.",
    429: "Try again later.",
}


class _Sdk(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """Leaves out the headers that the SDK takes from the environment's OPENAI_* variables."""
        json = "application/json"
        return {"Accept": json, "Content-Type": json, "User-Agent": "hotloop"}


@dataclass
class _Exchange:
    request: Request
    send: Callable[[Event], None]
    reply: StreamedReply  # the latest try's


class OpenAIClient(AbstractContextManager["OpenAIClient"]):
    """A `ModelClient` that any thread may call.

    While a reply streams, its deltas only count tokens. The text and the calls come in the last
    one, so that a stream that breaks off can be asked for again.
    """

    def __init__(
        self, url: str, model: str, key: str = "", silence_seconds: float = SILENCE_SECONDS
    ) -> None:
        self._model, self._key = model, key
        self._host = urlsplit(url).netloc.rpartition("@")[2]
        if not self._host:
            raise AgentError(f"{url!r} is not an address like http://127.0.0.1:8080/v1.")
        self._sdk = _Sdk(
            base_url=url,
            api_key=key or "unused",  # with none, the SDK would take OPENAI_API_KEY
            admin_api_key="",
            timeout=openai.Timeout(silence_seconds, connect=CONNECT_SECONDS),
            # The code goes to the address that was named, and to no other.
            http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),
        )
        self._refused: set[str] = set()
        self._reasoning_room = 0
        self._open: dict[str, Future[Event]] = {}
        # Only a task can be stopped while it connects, reads, or waits out a rate limit.
        self._thread = LoopThread()

    def stream(self, request: Request) -> Generator[Event, None, None]:
        events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        exchange = _Exchange(request, events.put, StreamedReply(self._model, self._host))
        future = self._thread.submit(self._answer(exchange))
        future.add_done_callback(lambda _: events.put(None))
        self._open[request.id] = future
        try:
            yield Queued(0)
            while event := events.get():
                yield event
            stopped = future.cancelled()
            yield Done("cancelled", exchange.reply.stats()) if stopped else future.result()
        finally:
            del self._open[request.id]
            future.cancel()

    def cancel(self, request_id: str) -> None:
        if future := self._open.get(request_id):
            future.cancel()

    def close(self) -> None:
        self._thread.close(self._wind_up())

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _wind_up(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for future in list(self._open.values()):
            future.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._sdk.close()
        await self._thread.loop.shutdown_asyncgens()

    async def _answer(self, exchange: _Exchange) -> Event:
        """Sends the request's deltas, and returns its ending."""
        try:
            await self._ask_until_whole(exchange)
        except InferenceError as error:
            return Failed.of(error)
        exchange.send(exchange.reply.delta(exchange.request.prompt))
        return exchange.reply.done()

    async def _ask_until_whole(self, exchange: _Exchange) -> None:
        cuts = 0
        while True:
            body = chat_completion(exchange.request, self._refused, self._reasoning_room)
            exchange.reply = StreamedReply(self._model, self._host)
            if not (stream := await self._open_stream(body)):
                continue
            if cause := await self._read(stream, exchange):
                if (cuts := cuts + 1) > CUT_RETRIES:
                    raise self._error("unavailable", f"broke off its reply {cuts} times: {cause}")
            elif exchange.reply.ran_out_in_reasoning and not self._reasoning_room:
                self._reasoning_room = REASONING_TOKENS
            else:
                return

    async def _open_stream(self, body: Json) -> openai.AsyncStream[Any] | None:
        """Returns None if the server refused a field that later requests can do without."""
        try:
            stream = await self._sdk.chat.completions.create(
                model=self._model,
                messages=body["messages"],
                stream=True,
                extra_body=body,
                extra_headers=None if self._key else {"Authorization": openai.omit},
            )
        except openai.APIStatusError as error:
            status, complaint = error.status_code, _complaint(error)
            if status not in ADVICE:
                self._require_room(complaint, is_too_large=status == 413)
                if field := refused_field(body, complaint):
                    self._refused.add(field)
                    return None
            said = f"answered {status}: {self._quote(complaint)} {ADVICE.get(status, '')}"
            raise self._error("rate_limited" if status == 429 else "unavailable", said) from None
        except openai.APIConnectionError as error:
            raise self._error("unavailable", f"can't be reached: {self._cause(error)}") from None
        except UnicodeEncodeError:
            raise self._error("invalid_request", "can't be sent text that isn't Unicode.") from None
        if "event-stream" not in stream.response.headers.get("content-type", "event-stream"):
            await stream.close()
            raise self._error("unavailable", f"didn't answer with a stream. {ADVICE[404]}")
        self._sdk.max_retries = RETRIES
        return stream

    async def _read(self, stream: openai.AsyncStream[Any], exchange: _Exchange) -> str:
        """Returns why the reply broke off, or an empty string if it is whole."""
        cause = "the stream ended early."
        try:
            async with stream:
                async for chunk in stream:
                    if exchange.reply.add(chunk.to_dict(warnings=False)):
                        exchange.send(Delta("", (TOKEN,)))
        except openai.APIConnectionError as error:
            cause = self._cause(error)
        except openai.APIError as error:
            self._require_room(_complaint(error))
            cause = self._quote(_complaint(error))
        except (ValueError, TypeError, AttributeError, LookupError):
            return "a chunk was not in OpenAI's form."
        return "" if exchange.reply.is_whole else cause

    def _require_room(self, complaint: str, is_too_large: bool = False) -> None:
        if is_too_large or FULL_CONTEXT.search(complaint):
            raise self._error("prompt_too_long", f"has no room: {self._quote(complaint)}")

    def _cause(self, error: openai.APIConnectionError) -> str:
        if isinstance(error, openai.APITimeoutError):
            return "it timed out."
        return self._quote(str(error.__cause__ or "") or "the connection was lost")

    def _quote(self, words: str) -> str:
        """Returns a server's message as one short sentence, without the key if it quotes that."""
        words = " ".join((words.replace(self._key, "…") if self._key else words).split())
        return f"{words[:QUOTED_CHARACTERS].rstrip('.')}."

    def _error(self, code: str, what_happened: str) -> InferenceError:
        return InferenceError(code, f"The model's server at {self._host} {what_happened}".strip())


def _complaint(error: openai.APIError) -> str:
    """Returns the server's message, with its error code and field name unless it has them."""
    body = error.body
    message = str((body.get("message") if isinstance(body, dict) else None) or body or "no reason")
    labels = [str(label) for label in (error.code, error.param) if label]
    labels = [label for label in labels if label not in message and not label.isdecimal()]
    return f"{message} ({', '.join(labels)})" if labels else message
