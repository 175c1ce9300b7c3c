"""The frames that the server sends: one for each event."""

import json
from dataclasses import asdict
from typing import Any

from inference.events import Delta, Done, Event, Failed, Queued
from playground.api.frames import FrameId


def reply(event: Event, frame_id: FrameId | None, seq: int) -> str:
    kind, fields = _contents(event)
    return json.dumps({"type": kind, "id": frame_id, "seq": seq, **fields}, separators=(",", ":"))


def _contents(event: Event) -> tuple[str, dict[str, Any]]:
    match event:
        case Delta(text, token_ids):
            return "delta", {"text": text, "tokens": len(token_ids)}
        case Queued(position):
            return "queued", {"position": position}
        case Done(reason, stats, notice):
            return "done", {
                "finish_reason": reason,
                "stats": asdict(stats),
                "notice": notice or None,
            }
        case Failed(code, message):
            return "error", {"code": code, "message": message}
