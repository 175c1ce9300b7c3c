"""The frames that the server sends: one for each event. A run's are in runs/frames.py."""

import json
from dataclasses import asdict
from typing import Any

from inference.events import CallDelta, Delta, Done, Event, Failed, Queued
from playground.api.chat import new_call_id
from playground.api.websocket.frames import FrameId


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
