"""Websockets that bound what waits in each direction, and say why a handshake is refused."""

import asyncio
import logging
from typing import Any

from autobahn.websocket.types import ConnectionDeny
from daphne.ws_protocol import WebSocketProtocol

from playground import limits
from playground.server.backlog import Backlog

log = logging.getLogger(__name__)

CATCH_UP_SECONDS = 0.005
# A read allocates this much and then shrinks. Twisted's 64 KB fits no hole in a busy heap, so each
# frame would be cut from the heap's top, and the process would creep upwards.
BUFFER_BYTES = 8192


class BoundedProtocol(WebSocketProtocol):
    def onOpen(self) -> None:
        self.backlog = Backlog()
        self.transport.bufferSize = BUFFER_BYTES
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
