"""Streams one request's replies, for code with and without an event loop."""

import asyncio
import json
import queue
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Generic, TypeVar

from hotloop.replies import Delta, Done, Failure, HotloopError, Reply, RunDone
from hotloop.requests import CalledFunction, Message, ToolCall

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
        self._reasoning: list[str] = []
        self._calls: list[ToolCall] = []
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
            self._reasoning.append(reply.reasoning)
            for piece in reply.tool_calls:
                if piece.id and piece.name:
                    function = CalledFunction(name=piece.name, arguments="")
                    self._calls.append(ToolCall(id=piece.id, type="function", function=function))
                self._calls[piece.index]["function"]["arguments"] += piece.arguments
        elif isinstance(reply, Done | RunDone | Failure):
            self._ending = reply

    def _message(self) -> Message:
        message = Message(role="assistant", content="".join(self._pieces))
        if reasoning := "".join(self._reasoning):
            message["reasoning"] = reasoning
        if self._calls:
            message["tool_calls"] = self._calls
        return message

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
        """Yields each reply. Leaving the loop early stops a generation, but not a run."""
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
        """Waits for the ending, and returns all that the model wrote."""
        self.wait()
        return "".join(self._pieces)

    def message(self) -> Message:
        """Returns a chat's whole reply, with its reasoning and calls, as the next chat takes it."""
        self.wait()
        return self._message()


class AsyncStream(_Replies[asyncio.Queue[Reply | Failure]]):
    async def __aiter__(self) -> AsyncIterator[Reply]:
        """Yields each reply, as `Stream` does. Cancelling the reading task counts as leaving."""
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

    async def message(self) -> Message:
        await self.wait()
        return self._message()
