"""Connections that bound what waits in each direction: websockets, and HTTP requests.

A websocket also says why its handshake is refused.
"""

import asyncio
import logging
import time
from contextlib import suppress
from io import BytesIO
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from autobahn.websocket.types import ConnectionDeny
from daphne.http_protocol import HTTPFactory, WebRequest
from daphne.ws_protocol import WebSocketProtocol
from django import db

from playground import limits
from playground.accounts.gate import Receive, headers_of
from playground.accounts.visitors import identify

log = logging.getLogger(__name__)

CATCH_UP_SECONDS = 0.005
# A read allocates this much and then shrinks. Twisted's 64 KB fits no hole in a busy heap, so each
# frame would be cut from the heap's top, and the process would creep upwards.
BUFFER_BYTES = 8192
AUTH_FRAME_BYTES = 4096  # room for `auth`
END_BYTES = 4096  # that are kept from each end of a message that is too large
MEMORY_BYTES = 256 << 10  # past this, a message waits for its end on the disk
PIECE_BYTES = 256 << 10  # of a body, that the application gets at a time
TOO_LARGE = (
    f"This body is over the limit of {limits.FATAL_BODY_BYTES // limits.MIB} MiB.\n".encode()
)


class Backlog:
    """Counts the bytes written while a connection's buffer is full, which Twisted tells us."""

    def __init__(self) -> None:
        self.size = 0
        self._room = asyncio.Event()
        self._room.set()

    def add(self, size: int) -> None:
        if not self._room.is_set():
            self.size += size

    async def wait_for_room(self) -> None:
        while not self._room.is_set():  # another that woke with us may have filled it again
            await self._room.wait()

    def pauseProducing(self) -> None:
        self._room.clear()

    def resumeProducing(self) -> None:
        self._room.set()
        self.size = 0

    stopProducing = resumeProducing


class IncomingMessage:
    """A message that is arriving. It keeps up to `most` bytes, or else only the two ends."""

    def __init__(self, most: int, *, is_binary: bool) -> None:
        self.size = 0
        self._most = most
        self._is_binary = is_binary
        self._head = self._tail = b""
        self._kept = SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115 (`close` does)

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self._head += data[: END_BYTES - len(self._head)]
        self._tail = (self._tail + data)[-END_BYTES:]
        if self.size <= self._most:
            self._kept.write(data)
        else:
            self.close()

    def finish(self) -> dict[str, Any]:
        """Returns the ASGI event. For too large a message it has `size`, and the ends as text."""
        if self.size > self._most:
            ends = (self._head + b"\n" + self._tail).decode(errors="ignore")
            return {"type": "websocket.receive", "text": ends, "size": self.size}
        with self._kept:
            self._kept.seek(0)
            data = self._kept.read()
        content = {"bytes": data} if self._is_binary else {"text": data.decode()}
        return {"type": "websocket.receive", **content}

    def close(self) -> None:
        self._kept.close()


class BoundedProtocol(WebSocketProtocol):
    """Stops reading while the application is behind, so that TCP makes the sender wait."""

    _is_unauthenticated = True
    _incoming: IncomingMessage | None = None
    _unhandled_bytes = 0
    _is_paused = False

    def dataReceived(self, data: bytes) -> None:
        if self.state == self.STATE_CONNECTING and hasattr(self, "handshake_deferred"):
            self.data += data  # sent ahead of our answer, and read after it
            self.transport.pauseProducing()
        else:
            super().dataReceived(data)

    def onOpen(self) -> None:
        self.backlog = Backlog()
        self.transport.bufferSize = BUFFER_BYTES
        self.transport.unregisterProducer()  # the HTTP channel that was upgraded to this socket
        self.transport.registerProducer(self.backlog, streaming=True)
        self.transport.resumeProducing()
        super().onOpen()

    def onMessageBegin(self, is_binary: bool) -> None:
        super().onMessageBegin(is_binary)
        # An unauthenticated client's later frames are read only once the first has been handled.
        is_first = self.trafficStats.incomingWebSocketMessages == 0
        most, fatal = limits.FRAME_BYTES, limits.FATAL_FRAME_BYTES
        if self._is_unauthenticated and is_first:  # up to `fatal` it is read past, and then refused
            most, fatal = AUTH_FRAME_BYTES, limits.FRAME_BYTES
        self.maxMessagePayloadSize = fatal
        self._incoming = IncomingMessage(most, is_binary=is_binary)

    def onMessageFrameData(self, payload: bytes) -> None:
        if self._incoming and self.state == self.STATE_OPEN:
            self._incoming.add(payload)

    def onMessageEnd(self) -> None:
        incoming, self._incoming = self._incoming, None
        if not incoming or self.state != self.STATE_OPEN:
            return
        queue, self.last_ping = self.application_queue, time.time()
        self._unhandled_bytes = incoming.size + (0 if queue.empty() else self._unhandled_bytes)
        queue.put_nowait(incoming.finish())
        is_behind = (
            queue.qsize() >= limits.UNHANDLED_FRAMES or self._unhandled_bytes >= limits.FRAME_BYTES
        )
        if (is_behind or self._is_unauthenticated) and not self._is_paused:
            self._is_paused = True
            self.transport.pauseProducing()
            self._read_on_when_caught_up()

    def onClose(self, *ending: Any) -> None:
        if self._incoming:
            self._incoming.close()
        super().onClose(*ending)

    def _read_on_when_caught_up(self) -> None:
        if self.state == self.STATE_OPEN and (
            self._is_unauthenticated or not self.application_queue.empty()
        ):
            asyncio.get_event_loop().call_later(CATCH_UP_SECONDS, self._read_on_when_caught_up)
        elif self.state != self.STATE_CLOSED:  # one that is closing has its close frame to read
            self._is_paused = False
            self.transport.resumeProducing()

    def handle_reply(self, message: dict[str, Any]) -> None:
        if message.get("signed_in"):
            self._is_unauthenticated = False
        if self.state == self.STATE_CONNECTING and "reason" in message:
            denial = ConnectionDeny(message.get("status", 403), message["reason"])
            self.handshake_deferred.errback(denial)
            del self.handshake_deferred
            self.server.protocol_disconnected(self)
        elif self.state == self.STATE_OPEN and "reason" in message:
            self.sendClose(message.get("code") or 1000, message["reason"])
        elif self.state in (self.STATE_CONNECTING, self.STATE_OPEN):
            super().handle_reply(message)

    def sendMessage(self, payload: bytes, *args: Any, **kwargs: Any) -> None:
        self.backlog.add(len(payload))
        if self.backlog.size > limits.UNREAD_BYTES:
            log.warning("Dropped a websocket whose client had stopped reading.")
            self.dropConnection(abort=True)  # a close frame would only join the queue
        else:
            super().sendMessage(payload, *args, **kwargs)


class BoundedRequest(WebRequest):
    """Looks up a large body's sender early, as Twisted stores a body before the gate sees it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.backlog = Backlog()
        self.body: IO[bytes] = BytesIO()
        self._body_size = 0
        self._looking_up: asyncio.Task[None] | None = None
        self._is_unauthenticated = False
        # Django reads forms, within its limits. Twisted would too, and hold up every socket.
        super().__init__(*args, **kwargs, parsePOSTFormSubmission=False)

    def gotLength(self, length: int | None) -> None:
        super().gotLength(length)
        if length and length > limits.FATAL_BODY_BYTES:
            self._body_size = length
            self.requestHeaders.removeHeader(b"expect")  # or Twisted would ask for the body
            headers = [(b"content-type", b"text/plain"), (b"connection", b"close")]
            self.channel.writeHeaders(b"HTTP/1.1", b"413", b"Content Too Large", headers)
            self.channel.write(TOO_LARGE)
            self.channel.loseConnection()

    def handleContentChunk(self, data: bytes) -> None:
        if self._body_size > limits.FATAL_BODY_BYTES:
            return
        self._body_size += len(data)
        if self._body_size > limits.FATAL_BODY_BYTES:  # it is chunked, so its length was unknown
            self.transport.abortConnection()
        elif (
            self._is_unauthenticated
        ):  # the rest is read and dropped, so that the refusal gets through
            self.content.seek(0)
            self.content.truncate()
        else:
            super().handleContentChunk(data)
        if self._body_size > limits.BODY_BYTES and not self._looking_up:
            self.transport.pauseProducing()
            self._looking_up = asyncio.ensure_future(self._look_up_sender(self.transport))

    async def _look_up_sender(self, transport: Any) -> None:
        given = self.requestHeaders.getAllRawHeaders()
        headers = headers_of({"headers": [(name, one) for name, every in given for one in every]})
        try:
            with suppress(db.Error):  # the gate will report that
                visitor = await identify(getattr(self.client, "host", None), headers)
                self._is_unauthenticated = not visitor.owner
        finally:
            transport.resumeProducing()

    def process(self) -> Any:
        """Starts the application. Daphne would read the body into memory, so it gets none."""
        self.content: IO[bytes]
        self.body, self.content = self.content, BytesIO()
        if self._body_size:
            self.requestHeaders.setRawHeaders(b"content-length", [b"%d" % self._body_size])
        return super().process()

    def handle_reply(self, message: dict[str, Any]) -> None:
        if message.get("more_body") and self.channel and not self.producer:
            self.registerProducer(self.backlog, streaming=True)
        super().handle_reply(message)

    def finish(self) -> None:
        if self.producer:
            self.unregisterProducer()
        super().finish()


def body_first(body: IO[bytes], receive: Receive) -> Receive:
    """Returns a `receive` that gives the body piece by piece, and then what `receive` does."""

    async def receive_piece() -> dict[str, Any]:
        if not (piece := body.read(PIECE_BYTES)):
            return await receive()
        if len(piece) == PIECE_BYTES:
            await asyncio.sleep(0)  # so that others are served between two pieces
        return {"type": "http.request", "body": piece, "more_body": True}

    return receive_piece


class BoundedFactory(HTTPFactory):
    def buildProtocol(self, address: Any) -> Any:
        protocol = super().buildProtocol(address)
        protocol.requestFactory = BoundedRequest
        return protocol
