"""The web process's client of the inference workers, which every protocol shares."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import cache

from django.conf import settings

from agent.edits.validate import elision
from inference.client import AsyncClient, WorkerInfo
from inference.errors import InferenceError
from inference.events import Delta, Done, Event, Failed
from inference.request import Edit, Request
from playground import limits
from playground.telemetry.recording.client import RequestRecorder

STOPPING = Failed("unavailable", "This server is stopping. Connect again, and resend the request.")


class InferenceClient:
    """Sends, checks and records requests. Once `draining` is set, it refuses new ones."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._recorder = RequestRecorder(client)
        self._models: dict[str, WorkerInfo] = {}
        self._models_expiry = 0.0
        self.draining = False
        self.in_flight = 0

    async def stream(self, request: Request) -> AsyncGenerator[Event, None]:
        if self.draining:
            yield STOPPING
            return
        source = self._client.stream(request)
        if isinstance(request.prompt, Edit):
            source = _checked(request.prompt, source)
        self.in_flight += 1
        try:
            async with aclosing(self._recorder.record(request, source)) as events:
                async for event in events:
                    yield event
        finally:
            self.in_flight -= 1

    async def cancel(self, request_id: str) -> None:
        await self._client.cancel(request_id)

    async def workers(self) -> list[WorkerInfo]:
        return await self._client.workers()

    async def models(self) -> dict[str, WorkerInfo]:
        """Returns a worker for each running model: ready ones first, and then by name.

        The answer is cached, so that Redis is not asked at every keystroke.
        """
        if time.monotonic() >= self._models_expiry:
            found = [worker for worker in await self.workers() if worker.model]
            found.sort(key=lambda worker: (worker.state != "ready", worker.model))
            self._models = {}
            for worker in found:
                self._models.setdefault(worker.model, worker)
            if found and found[0].state == "ready":
                self._models_expiry = time.monotonic() + limits.MODELS_AGE
        return self._models

    async def require_model(self, model: str) -> None:
        """Raises unless a worker has the model. With no worker up, any model may be coming."""
        if (workers := await self.models()) and model not in workers:
            message = f"No worker has this model. The running ones are: {', '.join(workers)}."
            raise InferenceError("no_such_model", message)


@cache
def inference_client() -> InferenceClient:
    return InferenceClient(AsyncClient(settings.HOTLOOP.redis_url))


async def _checked(edit: Edit, events: AsyncGenerator[Event, None]) -> AsyncGenerator[Event, None]:
    """Yields an edit's events, but fails one whose reply has a comment in place of code."""
    pieces = []
    async with aclosing(events):
        async for event in events:
            if isinstance(event, Delta):
                pieces.append(event.text)
            if isinstance(event, Done) and event.finish_reason == "stop":
                failure = _lost_code(edit, "".join(pieces))
                yield replace(failure, worker=event.worker) if failure else event
            else:
                yield event


def _lost_code(edit: Edit, new_text: str) -> Failed | None:
    comment = elision(edit.text, new_text)
    if not comment or comment.lstrip("#/ ").lower() in edit.instruction.lower():
        return None
    if set(map(str.strip, edit.text.split("\n"))) <= {"", *map(str.strip, new_text.split("\n"))}:
        return None
    return Failed(
        "edit_incomplete",
        f"The model left code out, and wrote {comment[:200]!r} in its place. Keep the old text, "
        "and try again with a smaller part of it.",
    )
