"""Starts or finds a run for a `run` or `follow` frame, and sends its frames until it ends."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from django.db import OperationalError

from inference.errors import InferenceError
from inference.events import Failed
from playground.api.errors import INTERNAL_ERROR
from playground.api.websocket.frames import FollowFrame, RunFrame
from playground.api.websocket.replies import encode, reply
from playground.databases import storage_failure
from playground.errors import RefusalError
from playground.runs import following

log = logging.getLogger(__name__)


class RunRelay:
    def __init__(
        self,
        frame: RunFrame | FollowFrame,
        owner: str,
        send: Callable[[str], Awaitable[None]],
        *,
        outside_model: bool,
    ) -> None:
        self._outside_model = outside_model
        self._frame_id = frame.id
        self._send = send
        self._last_seq = -1
        self._cancelling: asyncio.Task[None] | None = None
        # A task of its own, so that a run starts even if its socket closes right behind it.
        self._opening = asyncio.create_task(self._open(frame, owner))

    async def run(self) -> None:
        """Sends every frame. Cancelling the task that runs this leaves the run itself going."""
        opened = await asyncio.shield(self._opening)
        if isinstance(opened, Failed):
            await self._send(reply(opened, self._frame_id, seq=0))
            return
        try:
            await self._relay(opened)
        except Exception:
            log.exception("Run %s could not be read", opened)
            await self._send(reply(INTERNAL_ERROR, self._frame_id, self._last_seq + 1))

    async def cancel(self) -> None:
        """Stops the run, for all who follow it. The socket's next frame doesn't wait for that."""
        if not self._cancelling or self._cancelling.done():
            self._cancelling = asyncio.create_task(self._cancel())

    async def _open(self, frame: RunFrame | FollowFrame, owner: str) -> str | Failed:
        """Starts or finds the run, and returns its id, or else the failure."""
        try:
            if isinstance(frame, RunFrame):
                task, options = frame.task or "", frame.options(outside_model=self._outside_model)
                return await following.start(owner, task, frame.files, frame.workspace, options)
            if frame.after is not None:
                self._last_seq = frame.after
            return await following.find(owner, frame.run, self._last_seq)
        except RefusalError as error:
            return Failed(error.code, str(error))
        except OperationalError as error:
            return Failed.of(InferenceError(**storage_failure(error)))
        except Exception:
            log.exception("A run could not be started or found")
            return INTERNAL_ERROR

    async def _relay(self, run_id: str) -> None:
        async with aclosing(following.follow(run_id, self._last_seq)) as frames:
            async for frame in frames:
                await self._send(encode(frame.body, self._frame_id, frame.seq))
                self._last_seq = frame.seq

    async def _cancel(self) -> None:
        if isinstance(run_id := await self._opening, str):
            await following.cancel(run_id)
