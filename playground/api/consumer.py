"""`/ws/v1/`. Each request runs in a task of its own, so a `cancel` is never kept waiting."""

import asyncio

from channels.generic.websocket import AsyncWebsocketConsumer

from inference.events import Failed
from playground import limits
from playground.accounts.gate import Receive, Scope, Send, refuse_socket
from playground.api.frames import CancelFrame, FrameId, GenerationFrame, RequestFrame
from playground.api.generation import Generation
from playground.api.inference_client import inference_client
from playground.api.parsing import FrameError, parse_frame
from playground.api.replies import reply
from playground.api.watch import Watch


class ApiConsumer(AsyncWebsocketConsumer):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.open: dict[FrameId, Generation | Watch] = {}
        self.tasks: set[asyncio.Task[None]] = set()
        try:
            await super().__call__(scope, receive, send)
        finally:  # not in `disconnect`, which an error or a shutdown skips
            for task in self.tasks:
                task.cancel()
            await asyncio.gather(*self.tasks, return_exceptions=True)

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        try:
            frame = parse_frame(text_data)
            if not isinstance(frame, CancelFrame):
                self._start(frame)
            elif request := self.open.get(frame.id):  # else it crossed the ending on the wire
                await request.cancel()
        except FrameError as error:
            # Under an open request's id, this error would pass for that request's ending.
            frame_id = None if error.frame_id in self.open else error.frame_id
            await self.send(reply(Failed(error.code, str(error)), frame_id, seq=0))

    def _start(self, frame: RequestFrame) -> None:
        if frame.id in self.open:
            message = f"The id {frame.id!r} belongs to a request that is still open. Pick another."
            raise FrameError("duplicate_id", message)
        if len(self.open) >= limits.OPEN_REQUESTS:
            message = (
                f"This socket has {limits.OPEN_REQUESTS} requests open, which is the limit. "
                "Wait for one to end, or cancel one."
            )
            raise FrameError("too_many_requests", message, frame.id)
        self.open[frame.id] = self._request(frame, self.scope["owner"])
        task = asyncio.create_task(self._serve(frame.id))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    def _request(self, frame: RequestFrame, owner: str) -> Generation | Watch:
        if isinstance(frame, GenerationFrame):
            return Generation(inference_client(), frame.request(owner), frame.id, self.send)
        return Watch(frame, owner, self._send_paced)

    async def _send_paced(self, text: str) -> None:
        """At the reader's pace. A run's frames are stored, so they can wait, however many."""
        await self.base_send({"type": "websocket.send", "text": text, "paced": True})

    async def _serve(self, frame_id: FrameId) -> None:
        try:
            await self.open[frame_id].run()
        finally:
            del self.open[frame_id]


async def no_such_socket(scope: Scope, receive: Receive, send: Send) -> None:
    await refuse_socket(receive, send, "There is no websocket at this path. Use /ws/v1/.")
