"""One request's life on a socket: numbered replies, and exactly one ending."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from inference.errors import InferenceError
from inference.events import Done, Event, Failed
from inference.request import Request
from playground.api.errors import INTERNAL_ERROR
from playground.api.inference_client import InferenceClient
from playground.api.running_models import running_models
from playground.api.websocket.frames import FrameId
from playground.api.websocket.replies import reply

log = logging.getLogger(__name__)


class Generation:
    def __init__(
        self,
        client: InferenceClient,
        request: Request,
        frame_id: FrameId,
        send: Callable[[str], Awaitable[None]],
    ) -> None:
        self._client = client
        self._request = request
        self._frame_id = frame_id
        self._send = send
        self._seq = 0

    async def run(self) -> None:
        """Send every reply. Cancelling the task that runs this stops the work, in silence."""
        try:
            if self._request.model:
                await running_models.require(self._request.model)
            ending = await self._relay()
        except InferenceError as error:
            ending = Failed(error.code, str(error))
        except Exception:
            log.exception("Request %s failed", self._request.id)
            ending = INTERNAL_ERROR
        await self._reply(ending)

    async def cancel(self) -> None:
        """Stop the work. The request still ends with `done`, which has its figures so far."""
        await self._client.cancel(self._request.id)

    async def _relay(self) -> Done | Failed:
        async with aclosing(self._client.stream(self._request)) as events:
            while not isinstance(event := await anext(events), Done | Failed):
                await self._reply(event)
        return event

    async def _reply(self, event: Event) -> None:
        await self._send(reply(event, self._frame_id, self._seq))
        self._seq += 1
