"""What the agent needs of a model. `inference.client.Client` is one."""

from collections.abc import Generator
from typing import Protocol

from inference.events import Event
from inference.request import Request


class ModelClient(Protocol):
    def stream(self, request: Request) -> Generator[Event, None, None]: ...

    def cancel(self, request_id: str) -> None: ...
