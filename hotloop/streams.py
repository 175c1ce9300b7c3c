"""One request's replies, for code with and without an event loop."""

import asyncio
import json
import queue
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Generic, TypeVar

from hotloop.replies import Delta, Done, Failure, HotloopError, Reply, RunDone

Inbox = TypeVar("Inbox")


class _Replies(Generic[Inbox]):
    def __init__(
        self, request_id: int, inbox: Inbox, tell: Callable[[str], None], is_run: bool
    ) -> None:
        self._id = request_id
        self._inbox = inbox
        self._tell = tell
        self._is_run = is_run
        self._pieces: list[str] = []
        self._ending: Done | RunDone | Failure | None = None

    def cancel(self) -> None:
        """Stop the work. The stream still ends with its `Done`."""
        self._tell(json.dumps({"type": "cancel", "id": self._id}))

    def feedback(self, accepted: bool) -> None:
        """Tell the dashboard whether the user took this suggestion."""
        self._tell(json.dumps({"type": "feedback", "id": self._id, "accepted": accepted}))

    def _note(self, reply: Reply | Failure) -> None:
        if isinstance(reply, Delta):
            self._pieces.append(reply.text)
        elif isinstance(reply, Done | RunDone | Failure):
            self._ending = reply

    def _leave(self) -> None:
        if not (self._ending or self._is_run):
            self.cancel()

    def _outcome(self) -> Done | RunDone:
        assert self._ending
        if isinstance(self._ending, Failure):
            raise HotloopError(self._ending.code, self._ending.message)
        return self._ending


class Stream(_Replies[queue.SimpleQueue[Reply | Failure]]):
    def __iter__(self) -> Iterator[Reply]:
        """Each reply, to the ending. Leaving the loop early stops a generation, but not a run."""
        try:
            while not self._ending:
                self._note(reply := self._inbox.get())
                if not isinstance(reply, Failure):
                    yield reply
        finally:
            self._leave()
        self._outcome()

    def wait(self) -> Done | RunDone:
        for _ in self:
            pass
        return self._outcome()

    def text(self) -> str:
        """All that the model wrote, once it has ended."""
        self.wait()
        return "".join(self._pieces)


class AsyncStream(_Replies[asyncio.Queue[Reply | Failure]]):
    async def __aiter__(self) -> AsyncIterator[Reply]:
        """As `Stream`'s. Cancelling the task that reads counts as leaving."""
        try:
            while not self._ending:
                self._note(reply := await self._inbox.get())
                if not isinstance(reply, Failure):
                    yield reply
        finally:
            self._leave()
        self._outcome()

    async def wait(self) -> Done | RunDone:
        async for _ in self:
            pass
        return self._outcome()

    async def text(self) -> str:
        await self.wait()
        return "".join(self._pieces)
