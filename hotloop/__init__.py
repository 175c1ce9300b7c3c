"""A client for Hotloop's websocket. It needs only the `websockets` library."""

from hotloop.clients import AsyncClient, Client
from hotloop.replies import (
    Delta,
    Done,
    HotloopError,
    Queued,
    Reply,
    RunDone,
    RunStats,
    Stats,
    Step,
)
from hotloop.requests import Message, Options
from hotloop.streams import AsyncStream, Stream

__version__ = "0.1.0"

__all__ = [
    "AsyncClient",
    "AsyncStream",
    "Client",
    "Delta",
    "Done",
    "HotloopError",
    "Message",
    "Options",
    "Queued",
    "Reply",
    "RunDone",
    "RunStats",
    "Stats",
    "Step",
    "Stream",
]
