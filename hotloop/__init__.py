"""A client for Hotloop's websocket. It needs only the `websockets` library."""

from hotloop.clients import AsyncClient, Client
from hotloop.replies import (
    CallDelta,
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
from hotloop.requests import ChatOptions, Message, Options, ToolCall
from hotloop.streams import AsyncStream, Stream

__version__ = "0.1.0"

__all__ = [
    "AsyncClient",
    "AsyncStream",
    "CallDelta",
    "ChatOptions",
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
    "ToolCall",
]
