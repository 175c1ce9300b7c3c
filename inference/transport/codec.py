"""Encodes and decodes requests, events and heartbeats as JSON."""

from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from inference import limits
from inference.errors import InferenceError
from inference.events import Done, Event, Failed, Stats
from inference.request import Request
from inference.status import WorkerInfo

_REQUEST = TypeAdapter(Request)
_WORKER = TypeAdapter(WorkerInfo)
_EVENTS: dict[bytes, TypeAdapter[Any]] = {
    kind.__name__.encode(): TypeAdapter(kind) for kind in get_args(Event)
}


def encode_request(request: Request) -> bytes:
    return _REQUEST.dump_json(request)


def decode_request(payload: bytes) -> Request:
    try:
        return _REQUEST.validate_json(payload)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "payload"
        raise InferenceError(
            "invalid_request",
            f"The worker can't read this request ({place}: {first['msg']}). "
            "Check that the server and the worker are the same version.",
        ) from None


def encode_event(event: Event) -> tuple[bytes, bytes]:
    """Returns the field and the value of the event's entry in a Redis stream."""
    kind = type(event).__name__.encode()
    return kind, _EVENTS[kind].dump_json(event)


def decode_event(kind: bytes, body: bytes) -> Event:
    if kind == b"withdrawn":  # Redis itself ended it, when it was cancelled in the queue
        return Done("cancelled", unserved_stats(float(body)))
    if kind == b"abandoned":
        return Failed("worker_lost", _abandoned(deaths=int(body)))
    event: Event = _EVENTS[kind].validate_json(body)
    return event


def encode_worker(worker: WorkerInfo) -> bytes:
    return _WORKER.dump_json(worker)


def decode_worker(body: bytes) -> WorkerInfo:
    return _WORKER.validate_json(body)


def _abandoned(deaths: int) -> str:
    if deaths < limits.MAX_WORKER_DEATHS:
        return "The one inference worker that this request was for has stopped. Try again."
    return (
        f"{deaths} inference workers died while writing this reply, so it was given up. "
        "Their logs may say why. If memory ran out, shorten the request."
    )


def unserved_stats(queue_ms: float) -> Stats:
    """Returns the figures of a request that ended before the model saw it."""
    return Stats(
        queue_ms=round(queue_ms, 3),
        first_token_ms=None,
        tokens_per_second=None,
        passes=0,
        bandwidth_share=None,
        prompt_tokens=0,
        cached_tokens=0,
        output_tokens=0,
        engine="",
        device="",
        model="",
    )
