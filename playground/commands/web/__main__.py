"""Serves on a socket that `hotloop up` holds: `python -m playground.commands.web FD`."""

import asyncio
import resource
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from daphne.http_protocol import WebRequest
from daphne.server import Server
from daphne.ws_protocol import WebSocketProtocol
from twisted.internet import reactor

from playground import limits
from playground.accounts.gate import Receive, Scope, Send
from playground.api.inference_client import inference_client
from playground.asgi import application
from playground.commands.web.connections import BoundedFactory, BoundedProtocol, body_first
from playground.garbage import collect_as_usual

STOP_POLL_SECONDS = 0.1
ACCEPTS = 4  # new connections in one turn of the event loop
# While a thread parses, the event loop waits this long after each system call. Python's is 5 ms.
SWITCH_SECONDS = 0.001
GOING_AWAY = {"type": "websocket.close", "code": 1000, "reason": "This server is stopping."}


async def with_stored_body(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] != "http":
        await application(scope, receive, send)
        return
    with scope.pop("body") as body:
        await application(scope, body_first(body, receive), send)


class PacingServer(Server):
    def create_application(self, protocol: Any, scope: Scope) -> Any:
        if scope["type"] == "http":
            scope["body"] = protocol.body
        return super().create_application(protocol, scope)

    async def handle_reply(self, protocol: Any, message: dict[str, Any]) -> None:
        """Sends a message. A body's piece or a `paced` frame waits for the client to read."""
        if message.get("paced") or message.get("more_body"):
            await protocol.backlog.wait_for_room()
        await super().handle_reply(protocol, message)

    def stop_soon(self, timeout: float) -> None:
        inference_client().draining = True
        self._stopping = asyncio.create_task(self._stop_when_idle(time.monotonic() + timeout))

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


def accept_a_few(port: Any, accept: Callable[[], None]) -> None:
    """Accepts a few connections, and leaves the rest of a burst in the kernel's queue.

    Twisted takes ever more at a time, until their handshakes time out and open sockets starve.
    """
    port.numberAccepts = ACCEPTS
    accept()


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
        port = twisted.adoptStreamPort(listener.fileno(), listener.family, server.http_factory)
        port.doRead = partial(accept_a_few, port, port.doRead)
        loop = asyncio.get_event_loop()
        loop.add_signal_handler(signal.SIGTERM, server.stop_soon, limits.DRAIN_SECONDS)
        loop.add_signal_handler(signal.SIGINT, server.stop_soon, 0)

    server = PacingServer(
        with_stored_body,
        endpoints=["adopted"],
        ready_callable=listen,
        signal_handlers=False,
        websocket_timeout=-1,
        websocket_max_message_size=limits.FATAL_FRAME_BYTES,
        websocket_max_frame_size=limits.FATAL_FRAME_BYTES,
    )
    server.endpoints = []  # it insists on one, but its own `fd:` endpoint takes only IPv4
    sys.setswitchinterval(SWITCH_SECONDS)
    collect_as_usual()
    server.run()


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
