"""The consumer of `/ws/v1/`. Each request has its own task, so a `cancel` never waits."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from channels.consumer import get_handler_name
from channels.generic.websocket import AsyncWebsocketConsumer

from hotloop.connection import LSP_AGENT
from inference.errors import InferenceError
from inference.events import Failed
from playground import limits
from playground.accounts import gate
from playground.accounts.credentials import Credential, find_key
from playground.accounts.gate import Receive, Scope, Send
from playground.accounts.rate_limits import rate_limiter
from playground.accounts.visitors import UNKNOWN_KEY, Visitor
from playground.api.websocket.frames import (
    AuthFrame,
    CancelFrame,
    FeedbackFrame,
    Frame,
    FrameError,
    FrameId,
    GenerationFrame,
    RequestFrame,
    find_id,
    parse_frame,
)
from playground.api.websocket.replies import GenerationRelay, reply
from playground.api.websocket.watch import RunRelay
from playground.parsing.reading import too_large, without_blocking
from playground.telemetry.feedback import record_feedback


class ApiConsumer(AsyncWebsocketConsumer):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.visitor: Visitor = scope["visitor"]  # without an owner, the first frame must be `auth`
        self.front = "lsp" if gate.headers_of(scope).get("user-agent") == LSP_AGENT else "websocket"
        self.frames_read = 0
        self.open: dict[FrameId, GenerationRelay | RunRelay] = {}
        self.recent: dict[FrameId, str] = {}  # the requests' own ids, for feedback, oldest first
        self.tasks: set[asyncio.Task[None]] = set()
        async with AsyncExitStack() as self.on_exit:
            self.on_exit.push_async_callback(self._stop_tasks)  # an error skips `disconnect`
            await super().__call__(scope, receive, send)

    @property
    def owner(self) -> str | None:
        return self.visitor.owner

    async def dispatch(self, message: dict[str, Any]) -> None:
        """Calls the handler at once. Channels' `dispatch` waits for a thread that all share."""
        await getattr(self, get_handler_name(message))(message)

    async def connect(self) -> None:
        await self.accept()
        if not self.owner:
            self.tasks.add(asyncio.create_task(self._refuse_without_auth()))

    async def websocket_receive(self, message: dict[str, Any]) -> None:
        self.frames_read += 1
        try:
            frame = await self._read(message)
            if isinstance(frame, AuthFrame):
                await self._authenticate(frame)
            elif not self.owner:
                raise FrameError("unauthorized", self.scope["refusal"], frame.id)
            elif isinstance(frame, FeedbackFrame):
                if request_id := self.recent.get(frame.id):
                    record_feedback(self.owner, request_id, frame.accepted)
            elif not isinstance(frame, CancelFrame):
                self._start(frame, self.owner)
            elif request := self.open.get(frame.id):  # else it crossed the ending on the wire
                await request.cancel()
        except FrameError as error:
            await self._refuse(error)

    async def _read(self, message: dict[str, Any]) -> Frame:
        text = message.get("text")
        if size := message.get("size"):  # the server has kept only its ends
            frame_id = find_id(message["text"])
            if not self.owner:
                raise FrameError("unauthorized", self.scope["refusal"], frame_id)
            raise FrameError("frame_too_large", too_large(size), frame_id)
        return await without_blocking(partial(parse_frame, text), text or "")

    async def _refuse(self, error: FrameError) -> None:
        # Under an open request's id, this error would pass for that request's ending.
        frame_id = None if error.frame_id in self.open else error.frame_id
        await self.send(reply(Failed(error.code, str(error)), frame_id, seq=0))
        if not self.owner:
            await self.close(gate.UNAUTHORIZED, "This socket needs an API key.")

    async def _refuse_without_auth(self) -> None:
        await asyncio.sleep(limits.AUTH_SECONDS)
        if not self.owner:
            await self._refuse(FrameError("unauthorized", self.scope["refusal"]))

    async def _authenticate(self, frame: AuthFrame) -> None:
        if self.frames_read > 1:
            raise FrameError("invalid_request", "auth must be a socket's first frame.", frame.id)
        if key := await find_key(frame.key):
            self.visitor = self.visitor.with_key(key)
            closing = gate.closed_on_revocation(Credential("key", key.digest), self.base_send)
            await self.on_exit.enter_async_context(closing)
            await self.base_send(gate.SIGNED_IN)
        elif not self.owner:
            raise FrameError("unauthorized", UNKNOWN_KEY, frame.id)

    def _start(self, frame: RequestFrame, owner: str) -> None:
        if frame.id in self.open:
            message = f"The id {frame.id!r} belongs to a request that is still open. Pick another."
            raise FrameError("duplicate_id", message)
        if len(self.open) >= limits.OPEN_REQUESTS:
            message = (
                f"This socket has {limits.OPEN_REQUESTS} requests open, which is the limit. "
                "Wait for one to end, or cancel one."
            )
            raise FrameError("too_many_requests", message, frame.id)
        try:
            rate_limiter().charge(self.visitor.rate_limit_key)
            self.recent.pop(frame.id, None)
            self.open[frame.id] = self._request(frame, owner)
        except InferenceError as error:
            raise FrameError(error.code, str(error), frame.id) from None
        task = asyncio.create_task(self._serve(frame.id))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    def _request(self, frame: RequestFrame, owner: str) -> GenerationRelay | RunRelay:
        if not isinstance(frame, GenerationFrame):
            may_go_outside = self.visitor.outside_model is not None
            return RunRelay(frame, owner, self._send_paced, outside_model=may_go_outside)
        request = frame.request(frame.prompt(), owner, self.front)
        self.recent[frame.id] = request.id
        if len(self.recent) > limits.FEEDBACK_REQUESTS:
            del self.recent[next(iter(self.recent))]
        return GenerationRelay(request, frame.id, self.send)

    async def _send_paced(self, text: str) -> None:
        """Sends at the reader's pace. A run's frames are stored, so any number can wait."""
        await self.base_send({"type": "websocket.send", "text": text, "paced": True})

    async def _serve(self, frame_id: FrameId) -> None:
        try:
            await self.open[frame_id].run()
        finally:
            del self.open[frame_id]

    async def _stop_tasks(self) -> None:
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)


async def no_such_socket(scope: Scope, receive: Receive, send: Send) -> None:
    await gate.refuse_socket(receive, send, "There is no websocket at this path. Use /ws/v1/.")
