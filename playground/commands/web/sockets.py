"""Websockets that bound what waits in each direction, and say why a handshake is refused."""

import asyncio
import logging
import time
from typing import Any

from autobahn.websocket.types import ConnectionDeny
from daphne.ws_protocol import WebSocketProtocol

from playground import limits
from playground.commands.web.backlog import Backlog
from playground.commands.web.messages import Incoming

log = logging.getLogger(__name__)

CATCH_UP_SECONDS = 0.005
# A read allocates this much and then shrinks. Twisted's 64 KB fits no hole in a busy heap, so each
# frame would be cut from the heap's top, and the process would creep upwards.
BUFFER_BYTES = 8192
STRANGER_FRAME_BYTES = 4096  # room for `auth`


class BoundedProtocol(WebSocketProtocol):
    """While it doesn't read, TCP makes the sender wait."""

    _is_stranger = True
    _incoming: Incoming | None = None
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
        # A stranger's later frames are read only once the first has been handled.
        is_first = self.trafficStats.incomingWebSocketMessages == 0
        most, fatal = limits.FRAME_BYTES, limits.FATAL_FRAME_BYTES
        if self._is_stranger and is_first:  # up to `fatal` it is read past, and then refused
            most, fatal = STRANGER_FRAME_BYTES, limits.FRAME_BYTES
        self.maxMessagePayloadSize = fatal
        self._incoming = Incoming(most, is_binary=is_binary)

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
        if (is_behind or self._is_stranger) and not self._is_paused:
            self._is_paused = True
            self.transport.pauseProducing()
            self._read_on_when_caught_up()

    def onClose(self, *ending: Any) -> None:
        if self._incoming:
            self._incoming.close()
        super().onClose(*ending)

    def _read_on_when_caught_up(self) -> None:
        if self.state == self.STATE_OPEN and (
            self._is_stranger or not self.application_queue.empty()
        ):
            asyncio.get_event_loop().call_later(CATCH_UP_SECONDS, self._read_on_when_caught_up)
        elif self.state != self.STATE_CLOSED:  # one that is closing has its close frame to read
            self._is_paused = False
            self.transport.resumeProducing()

    def handle_reply(self, message: dict[str, Any]) -> None:
        if message.get("signed_in"):
            self._is_stranger = False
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
