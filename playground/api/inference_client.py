"""The web process's one connection pool to the inference workers."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import cache

from django.conf import settings

from inference.client import AsyncClient, WorkerInfo
from inference.events import Event, Failed
from inference.request import Request
from playground.api.edits import with_edit_check
from playground.telemetry.recording.client import RequestRecorder

STOPPING = Failed("unavailable", "This server is stopping. Connect again, and resend the request.")


class InferenceClient:
    """Checks and records each request. Once `draining`, it ends those it has and takes no more."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._recorder = RequestRecorder(client)
        self.draining = False
        self.in_flight = 0

    async def stream(self, request: Request) -> AsyncGenerator[Event, None]:
        if self.draining:
            yield STOPPING
            return
        checked = with_edit_check(request, self._client.stream(request))
        self.in_flight += 1
        try:
            async with aclosing(self._recorder.record(request, checked)) as events:
                async for event in events:
                    yield event
        finally:
            self.in_flight -= 1

    async def cancel(self, request_id: str) -> None:
        await self._client.cancel(request_id)

    async def workers(self) -> list[WorkerInfo]:
        return await self._client.workers()


@cache
def inference_client() -> InferenceClient:
    return InferenceClient(AsyncClient(settings.HOTLOOP.redis_url))
