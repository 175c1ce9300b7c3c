"""Sends a generation's events as reply frames. A run's frames are in runs/frames.py."""

import json
import logging
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

from inference.errors import InferenceError
from inference.events import CallDelta, Delta, Done, Event, Failed, Queued
from inference.request import Request
from playground.api.chat import new_call_id
from playground.api.errors import INTERNAL_ERROR
from playground.api.inference_client import inference_client
from playground.api.websocket.frames import FrameId

log = logging.getLogger(__name__)


class GenerationRelay:
    """Relays one request's events to a socket: numbered replies, and exactly one ending."""

    def __init__(
        self, request: Request, frame_id: FrameId, send: Callable[[str], Awaitable[None]]
    ) -> None:
        self._client = inference_client()
        self._request = request
        self._frame_id = frame_id
        self._send = send
        self._seq = 0

    async def run(self) -> None:
        """Sends every reply. Cancelling the task that runs this stops the work, in silence."""
        try:
            if self._request.model:
                await self._client.require_model(self._request.model)
            ending = await self._relay()
        except InferenceError as error:
            ending = Failed(error.code, str(error))
        except Exception:
            log.exception("Request %s failed", self._request.id)
            ending = INTERNAL_ERROR
        await self._reply(ending)

    async def cancel(self) -> None:
        """Stops the work. The request still ends with `done`, which has its figures so far."""
        await self._client.cancel(self._request.id)

    async def _relay(self) -> Done | Failed:
        async with aclosing(self._client.stream(self._request)) as events:
            while not isinstance(event := await anext(events), Done | Failed):
                await self._reply(event)
        return event

    async def _reply(self, event: Event) -> None:
        await self._send(reply(event, self._frame_id, self._seq))
        self._seq += 1


def reply(event: Event, frame_id: FrameId | None, seq: int) -> str:
    return encode(_body(event), frame_id, seq)


def encode(body: dict[str, Any], frame_id: FrameId | None, seq: int) -> str:
    frame = {"type": body["type"], "id": frame_id, "seq": seq, **body}
    return json.dumps(frame, separators=(",", ":"))


def _body(event: Event) -> dict[str, Any]:
    match event:
        case Delta(text, token_ids, reasoning=reasoning, calls=calls):
            body = {"type": "delta", "text": text, "tokens": len(token_ids)}
            parts = {"reasoning": reasoning, "tool_calls": [*map(_call, calls)]}
            return body | {name: part for name, part in parts.items() if part}
        case Queued(position):
            return {"type": "queued", "position": position}
        case Done(reason, stats, notice):
            return {
                "type": "done",
                "finish_reason": reason,
                "stats": asdict(stats),
                "notice": notice or None,
            }
        case Failed(code, message):
            return {"type": "error", "code": code, "message": message}


def _call(piece: CallDelta) -> dict[str, Any]:
    opening = {"id": new_call_id(), "name": piece.name} if piece.name else {}
    return {"index": piece.index, **opening, "arguments": piece.arguments}
