"""Puts an outside model beside Hotloop's own workers. Nothing here needs Django."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from agent.models.client import ModelClient
from agent.models.split import SplitClient
from inference.client import Client
from inference.errors import InferenceError
from playground.outside_model import OutsideModel


@contextmanager
def with_outside_model(model: OutsideModel, own: Client | None) -> Iterator[ModelClient]:
    """Yields a client that asks `model`, but has `own` apply edits while a worker is ready."""
    from agent.models.openai_client import OpenAIClient  # late, since the SDK loads slowly

    with OpenAIClient(model.url, model.name, model.key) as outside:
        yield SplitClient(outside, own, lambda: _has_worker(own)) if own else outside


def _has_worker(client: Client) -> bool:
    with suppress(InferenceError):
        return any(worker.state == "ready" for worker in client.workers())
    return False
