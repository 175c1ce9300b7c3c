"""The fronts' inference client, which records every request that passes through it."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from inference.client import AsyncClient
from inference.errors import InferenceError
from inference.events import Event, Failed
from inference.request import Request
from playground import limits
from playground.telemetry.recording.observations import ObservedRequest
from playground.telemetry.recording.writer import writer

SETUP = ("model", "engine", "device", "dtype", "kv_dtype")


class RecordingClient(AsyncClient):
    """A task reads each reply, so that it can stay for the figures when the client has left."""

    def __init__(self, redis_url: str) -> None:
        super().__init__(redis_url)
        self._writer = writer()
        self._readers: set[asyncio.Task[None]] = set()

    async def stream(self, request: Request) -> AsyncGenerator[Event, None]:
        seen = self._writer.begin(request)
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        reader = asyncio.create_task(self._read(request, seen, events))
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
                await asyncio.shield(self.cancel(request.id))

    async def _read(
        self, request: Request, seen: ObservedRequest, events: asyncio.Queue[Event | None]
    ) -> None:
        try:
            async with aclosing(super().stream(request)) as stream:
                async for event in stream:
                    if isinstance(event, Failed) and event.worker:
                        seen.setup = await self._setup_of(event.worker)
                    self._writer.see(seen, event)
                    events.put_nowait(event)
        finally:
            self._writer.end(seen)
            events.put_nowait(None)

    async def _setup_of(self, worker_id: str) -> dict[str, str]:
        with suppress(InferenceError):
            for worker in await self.workers():
                if worker.id == worker_id:
                    return {name: getattr(worker, name) for name in SETUP}
        return {}
