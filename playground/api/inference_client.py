"""The web process's one connection pool to the inference workers."""

from functools import cache

from django.conf import settings

from inference.client import AsyncClient
from playground.telemetry.recording.client import RecordingClient


@cache
def inference_client() -> AsyncClient:
    """It records each request. One that is closed before its ending is recorded as left."""
    return RecordingClient(settings.HOTLOOP.redis_url)
