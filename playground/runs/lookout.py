"""Finds the frames that Redis failed to bring, with one query for all of a process's followers."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress

from channels.db import database_sync_to_async
from django import db

from playground import limits
from playground.runs import store
from playground.runs.database_watch import database_watch


class Lookout:
    def __init__(self) -> None:
        self._waiting: dict[asyncio.Timeout, tuple[str, int]] = {}
        self._polling: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def until_stored(self, run_id: str, after: int) -> AsyncIterator[None]:
        """Cuts the block short once the database has a frame after `after`, or the run's ending."""
        if not self._polling or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as alarm:
                self._waiting[alarm] = run_id, after
                try:
                    yield
                finally:
                    del self._waiting[alarm]

    async def _poll(self) -> None:
        look = database_sync_to_async(_progress, thread_sensitive=False)
        while True:
            await asyncio.sleep(limits.FOLLOW_INTERVAL)
            if not self._waiting:
                return
            progress = await look({run_id for run_id, _ in self._waiting.values()})
            for alarm, (run_id, after) in self._waiting.items():
                if progress.get(run_id, after) > after and not alarm.expired():
                    alarm.reschedule(0)


lookout = Lookout()


def _progress(run_ids: Collection[str]) -> dict[str, float]:
    try:
        if database_watch().is_steady:
            store.end_abandoned()  # there may be no Celery worker left to notice
        return store.progress(run_ids)
    except db.Error:  # runs outlast an outage, which the watch logs
        return {}
