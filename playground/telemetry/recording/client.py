"""Records each request while its events pass through."""

import asyncio
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing, suppress
from uuid import UUID

from agent.models.client import ModelClient
from inference.client import AsyncClient
from inference.errors import InferenceError
from inference.events import Event, Failed
from inference.request import Request
from playground import limits
from playground.telemetry.recording.observations import ObservedRequest
from playground.telemetry.recording.writer import Writer, writer

SETUP = ("model", "engine", "device", "dtype", "kv_dtype")


class RequestRecorder:
    """Records requests as their events pass through.

    A separate task reads each reply, so that the final figures still arrive after the client has
    left.
    """

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._writer = writer()
        self._readers: set[asyncio.Task[None]] = set()

    async def record(
        self, request: Request, source: AsyncGenerator[Event, None]
    ) -> AsyncGenerator[Event, None]:
        """Yields the events of `source`. Closing it early cancels the request."""
        seen = self._writer.begin(request)
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        reader = asyncio.create_task(self._read(source, seen, events))
        self._readers.add(reader)
        reader.add_done_callback(self._readers.discard)
        try:
            while event := await events.get():
                yield event
            await reader  # for what it raised
        finally:
            if seen.last is None and not reader.done():
                seen.left = True
                asyncio.get_running_loop().call_later(limits.LEFT_WAIT, reader.cancel)
                await asyncio.shield(self._client.cancel(request.id))

    async def _read(
        self,
        source: AsyncGenerator[Event, None],
        seen: ObservedRequest,
        events: asyncio.Queue[Event | None],
    ) -> None:
        try:
            async with aclosing(source):
                async for event in source:
                    if isinstance(event, Failed) and event.worker:
                        seen.setup = await self._setup_of(event.worker)
                    self._writer.see(seen, event)
                    events.put_nowait(event)
        finally:
            self._writer.end(seen)
            events.put_nowait(None)

    async def _setup_of(self, worker_id: str) -> dict[str, str]:
        with suppress(InferenceError):
            for worker in await self._client.workers():
                if worker.id == worker_id:
                    return {name: getattr(worker, name) for name in SETUP}
        return {}


class RecordedClient:
    """Records the requests of code that has no event loop: the agent's, and the benchmark's."""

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
