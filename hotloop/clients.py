"""Defines the two clients. `url` and `key` default to $HOTLOOP_URL and $HOTLOOP_API_KEY."""

import asyncio
import itertools
import json
import queue
from contextlib import suppress
from functools import partial
from typing import Any, Self

from hotloop._loop import LoopThread
from hotloop.connection import Connection
from hotloop.replies import Failure, Reply
from hotloop.requests import Requests
from hotloop.streams import AsyncStream, Stream

USER_AGENT = "hotloop-python"
RUNS = ("run", "follow")


class AsyncClient(Requests[AsyncStream]):
    """The client for asyncio. It belongs to one event loop, and serves many requests at once."""

    _user_agent = USER_AGENT

    def __init__(self, url: str | None = None, key: str | None = None) -> None:
        self._connection = Connection(url, key, self._user_agent)
        self._ids = itertools.count(1)

    async def close(self) -> None:
        await self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _ask(self, kind: str, **fields: Any) -> AsyncStream:
        request_id = next(self._ids)
        inbox: asyncio.Queue[Reply | Failure] = asyncio.Queue()
        frame, is_run = _frame(kind, request_id, fields), kind in RUNS
        self._connection.request(request_id, frame, inbox.put_nowait, is_run)
        return AsyncStream(request_id, inbox, self._connection.tell, is_run)


class Client(Requests[Stream]):
    """The blocking client, for code without an event loop. Any thread may call it."""

    def __init__(self, url: str | None = None, key: str | None = None) -> None:
        self._connection = Connection(url, key, USER_AGENT)
        self._ids = itertools.count(1)
        self._thread = LoopThread()

    def close(self) -> None:
        if not self._thread.loop.is_closed():
            self._thread.close(self._connection.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, kind: str, **fields: Any) -> Stream:
        if self._thread.loop.is_closed():
            raise RuntimeError("This client is closed. Make a new one.")
        request_id = next(self._ids)
        inbox: queue.SimpleQueue[Reply | Failure] = queue.SimpleQueue()
        frame, is_run = _frame(kind, request_id, fields), kind in RUNS
        send = partial(self._connection.request, request_id, frame, inbox.put, is_run)
        self._thread.loop.call_soon_threadsafe(send)
        return Stream(request_id, inbox, self._tell, is_run)

    def _tell(self, frame: str) -> None:
        with suppress(RuntimeError):  # the client is closed, which ended its requests
            self._thread.loop.call_soon_threadsafe(self._connection.tell, frame)


def _frame(kind: str, request_id: int, fields: dict[str, Any]) -> str:
    # The id goes in front, where the server finds it even in a frame that is too large.
    return json.dumps({"type": kind, "id": request_id, **fields})
