"""The web process's one connection pool to the inference workers."""

from functools import cache

from django.conf import settings

from inference.client import AsyncClient


@cache
def inference_client() -> AsyncClient:
    return AsyncClient(settings.HOTLOOP.redis_url)
