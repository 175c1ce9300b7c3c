"""The web process's one connection pool to the inference workers."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import cache

from django.conf import settings

from inference.events import Event, Failed
from inference.request import Request
from playground.api.edits import EditCheckingClient
from playground.telemetry.recording.client import RecordingClient

STOPPING = Failed("unavailable", "This server is stopping. Connect again, and resend the request.")


class DrainingClient(RecordingClient, EditCheckingClient):  # so a failed check is recorded
    """Once `draining`, it finishes the requests that it has, and takes no more."""

    draining = False
    in_flight = 0

    async def stream(self, request: Request) -> AsyncGenerator[Event, None]:
        if self.draining:
            yield STOPPING
            return
        self.in_flight += 1
        try:
            async with aclosing(super().stream(request)) as events:
                async for event in events:
                    yield event
        finally:
            self.in_flight -= 1


@cache
def inference_client() -> DrainingClient:
    """It records each request. One that is closed before its ending is recorded as left."""
    return DrainingClient(settings.HOTLOOP.redis_url)
