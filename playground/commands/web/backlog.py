"""Backpressure: tracks the output that waits for a client that reads slowly."""

import asyncio


class Backlog:
    """Counts the bytes written while a connection's buffer is full, which Twisted tells us."""

    def __init__(self) -> None:
        self.size = 0
        self._room = asyncio.Event()
        self._room.set()

    def add(self, size: int) -> None:
        if not self._room.is_set():
            self.size += size

    async def wait_for_room(self) -> None:
        while not self._room.is_set():  # another that woke with us may have filled it again
            await self._room.wait()

    def pauseProducing(self) -> None:
        self._room.clear()

    def resumeProducing(self) -> None:
        self._room.set()
        self.size = 0

    stopProducing = resumeProducing
