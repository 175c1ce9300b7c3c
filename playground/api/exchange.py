"""One HTTP request's answer: a JSON object, a stream of server-sent events, or an error."""

import json
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from inference.client import WorkerInfo
from inference.errors import InferenceError
from inference.events import Delta, Done, Failed
from inference.request import Request
from playground.accounts.allowances import allowances
from playground.accounts.gate import Send
from playground.accounts.visitors import Visitor
from playground.api.inference_client import inference_client
from playground.api.running_models import running_models

# Any other code is a 500. OpenAI's SDK retries 429 and 5xx.
STATUSES = {
    "invalid_request": 400,
    "prompt_too_long": 400,
    "no_chat_template": 400,
    "unauthorized": 401,
    "not_found": 404,
    "method_not_allowed": 405,
    "body_too_large": 413,
    "queue_full": 429,
    "rate_limited": 429,
    "no_worker": 503,
    "worker_lost": 503,
    "unavailable": 503,
}
ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error"}
ERROR_HEADERS = {
    "unauthorized": {"www-authenticate": "Bearer"},
    "queue_full": {"retry-after": "1"},
    "rate_limited": {"retry-after": "20"},
    "no_worker": {"x-should-retry": "false"},  # it has waited for two minutes already
    "worker_lost": {"x-should-retry": "false"},  # two workers have died on it
    "out_of_memory": {"x-should-retry": "false"},
}
# Another site's page needs a key, and without one it can read only the refusal.
HEADERS = {"access-control-allow-origin": "*", "cache-control": "no-store"}


class Exchange:
    def __init__(self, visitor: Visitor, send: Send) -> None:
        self.owner = visitor.owner or ""  # a stranger gets only a refusal
        self._allowance = visitor.allowance
        self.worker = WorkerInfo("")  # one with the model that serves the request
        self._send = send
        self._streaming = False

    async def generate(
        self, request: Request, on_text: Callable[[str], Awaitable[None]] | None = None
    ) -> tuple[str, Done]:
        """The reply's text and its ending. Cancelling the task that runs this stops the work."""
        allowances().charge(self._allowance)
        request, pieces = replace(request, model=await self._choose_model(request.model)), []
        async with aclosing(inference_client().stream(request)) as events:
            while not isinstance(event := await anext(events), Done | Failed):
                if isinstance(event, Delta) and event.text:
                    if self.worker.state != "ready":  # the request has waited for one
                        await self._choose_model(self.worker.model)
                    pieces.append(event.text)
                    if on_text:
                        await on_text(event.text)
        if isinstance(event, Failed):
            raise InferenceError(event.code, event.message)
        return "".join(pieces), event

    async def reply(
        self, body: Any, status: int = 200, headers: dict[str, str] | None = None
    ) -> None:
        content = _compact(body).encode()
        described = {"content-type": "application/json", "content-length": str(len(content))}
        await self._start(status, described | (headers or {}))
        await self._send({"type": "http.response.body", "body": content})

    async def event(self, body: dict[str, Any]) -> None:
        """The headers wait for the first event, so that an early failure has its own status."""
        await self._stream(f"data: {_compact(body)}\n\n", more=True)

    async def end_events(self, last_word: str = "") -> None:
        await self._stream(f"data: {last_word}\n\n" if last_word else "", more=False)

    async def fail(
        self,
        code: str,
        message: str,
        param: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        status = STATUSES.get(code, 500)
        kind = ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        body = {"error": {"message": message, "type": kind, "param": param, "code": code}}
        if self._streaming:
            await self.event(body)
            await self.end_events()
        else:
            await self.reply(body, status, ERROR_HEADERS.get(code, headers))

    async def _choose_model(self, name: str) -> str:
        """Empty where there is no choice. Clients make names up, and those mean the first."""
        workers = await running_models.workers()
        self.worker = workers.get(name) or next(iter(workers.values()), self.worker)
        return self.worker.model if len(workers) > 1 else ""

    async def _stream(self, text: str, more: bool) -> None:
        if not self._streaming:
            self._streaming = True
            await self._start(200, {"content-type": "text/event-stream", "x-accel-buffering": "no"})
        await self._send({"type": "http.response.body", "body": text.encode(), "more_body": more})

    async def _start(self, status: int, headers: dict[str, str]) -> None:
        pairs = [(name.encode(), value.encode()) for name, value in (HEADERS | headers).items()]
        await self._send({"type": "http.response.start", "status": status, "headers": pairs})


def _compact(body: Any) -> str:
    """llama.vim finds nothing behind a space, and some clients split lines at U+2028."""
    return json.dumps(body, separators=(",", ":"), ensure_ascii=True)
