"""Daphne, on a socket that the launcher holds: `python -m playground.server FD`.

Stock Daphne queues without limit in both directions, and answers every refused handshake with
"Access denied". The classes here mend that.
"""

import asyncio
import logging
import resource
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import Any

from daphne.server import Server  # first, because importing it installs Twisted's asyncio reactor

# isort: split
from autobahn.websocket.types import ConnectionDeny
from daphne.http_protocol import HTTPFactory, WebRequest
from daphne.ws_protocol import WebSocketProtocol
from twisted.internet import reactor

from playground import limits
from playground.asgi import application  # which sets Django up

# isort: split
from playground.api.inference_client import inference_client

log = logging.getLogger("playground.server")

CATCH_UP_SECONDS = 0.005
STOP_POLL_SECONDS = 0.1
GOING_AWAY = {"type": "websocket.close", "code": 1000, "reason": "This server is stopping."}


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


class BoundedProtocol(WebSocketProtocol):
    def onOpen(self) -> None:
        self.backlog = Backlog()
        self.transport.unregisterProducer()  # the HTTP channel that was upgraded to this socket
        self.transport.registerProducer(self.backlog, streaming=True)
        super().onOpen()

    def onMessage(self, payload: bytes, is_binary: bool) -> None:
        super().onMessage(payload, is_binary)
        if self.application_queue.qsize() == limits.UNHANDLED_FRAMES:
            self.transport.pauseProducing()  # TCP then makes the sender wait
            self._read_on_when_caught_up()

    def _read_on_when_caught_up(self) -> None:
        if self.application_queue.empty():
            self.transport.resumeProducing()
        elif self.state == self.STATE_OPEN:
            asyncio.get_event_loop().call_later(CATCH_UP_SECONDS, self._read_on_when_caught_up)

    def handle_reply(self, message: dict[str, Any]) -> None:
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
    """Twisted writes a body to disk before anyone is asked whether its sender may send one."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.backlog = Backlog()
        self._body_size = 0
        # Django reads forms, within its limits. Twisted would too, and hold up every socket.
        super().__init__(*args, **kwargs, parsePOSTFormSubmission=False)

    def handleContentChunk(self, data: bytes) -> None:
        self._body_size += len(data)
        if self._body_size > limits.FATAL_BODY_BYTES:
            self.transport.abortConnection()
        else:
            super().handleContentChunk(data)

    def handle_reply(self, message: dict[str, Any]) -> None:
        if message.get("more_body") and self.channel and not self.producer:
            self.registerProducer(self.backlog, streaming=True)
        super().handle_reply(message)

    def finish(self) -> None:
        if self.producer:
            self.unregisterProducer()
        super().finish()


class BoundedFactory(HTTPFactory):
    def buildProtocol(self, address: Any) -> Any:
        protocol = super().buildProtocol(address)
        protocol.requestFactory = BoundedRequest
        return protocol


class PacingServer(Server):
    async def handle_reply(self, protocol: Any, message: dict[str, Any]) -> None:
        """A piece of a body, or a frame marked `paced`, waits for the client to read."""
        if message.get("paced") or message.get("more_body"):
            await protocol.backlog.wait_for_room()
        await super().handle_reply(protocol, message)

    def stop_soon(self, patience: float) -> None:
        inference_client().draining = True
        self._stopping = asyncio.create_task(self._stop_when_idle(time.monotonic() + patience))

    async def _stop_when_idle(self, deadline: float) -> None:
        busy = True
        while busy:
            working = inference_client().in_flight or self._open(WebRequest)
            busy = bool(working) and time.monotonic() < deadline
            await asyncio.sleep(STOP_POLL_SECONDS)  # the last one lets endings reach their sockets
        for protocol in self._open(WebSocketProtocol):
            protocol.handle_reply(GOING_AWAY)
        await asyncio.sleep(STOP_POLL_SECONDS)
        self.stop()

    def _open(self, kind: type) -> list[Any]:
        connections = self.connections.items()
        return [
            c for c, state in connections if isinstance(c, kind) and "disconnected" not in state
        ]


def serve(listener: socket.socket) -> None:
    # Each socket and each open request holds a file, and the usual soft limit is 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS reports a hard limit that it won't grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def listen() -> None:
        server.ws_factory.protocol = BoundedProtocol
        server.http_factory = BoundedFactory(server)
        # Connections inherit this. Without it, a stream's second piece can wait 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        twisted: Any = reactor
        twisted.adoptStreamPort(listener.fileno(), listener.family, server.http_factory)
        loop = asyncio.get_event_loop()
        loop.add_signal_handler(signal.SIGTERM, server.stop_soon, limits.DRAIN_SECONDS)
        loop.add_signal_handler(signal.SIGINT, server.stop_soon, 0)

    server = PacingServer(
        application,
        endpoints=["adopted"],
        ready_callable=listen,
        signal_handlers=False,
        websocket_timeout=-1,
        websocket_max_message_size=limits.FATAL_FRAME_BYTES,
        websocket_max_frame_size=limits.FATAL_FRAME_BYTES,
    )
    server.endpoints = []  # it insists on one, but its own `fd:` endpoint takes only IPv4
    server.run()


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
