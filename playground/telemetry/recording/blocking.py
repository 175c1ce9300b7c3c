"""Records the requests of code that has no event loop: the agent's, and the benchmark's."""

from collections.abc import Generator
from contextlib import closing
from uuid import UUID

from agent.models.client import ModelClient
from inference.events import Event
from inference.request import Request
from playground.telemetry.recording.observations import ObservedRequest
from playground.telemetry.recording.writer import Writer


class RecordedClient:
    def __init__(self, client: ModelClient, writer: Writer, run_id: UUID | None = None) -> None:
        self._client = client
        self._writer = writer
        self._run_id = run_id
        self.requests: list[ObservedRequest] = []

    def stream(self, request: Request) -> Generator[Event, None, None]:
        seen = self._writer.begin(request, self._run_id)
        self.requests.append(seen)
        try:
            with closing(self._client.stream(request)) as events:
                for event in events:
                    self._writer.see(seen, event)
                    yield event
        finally:
            self._writer.end(seen)

    def cancel(self, request_id: str) -> None:
        self._client.cancel(request_id)
