"""Carries many requests on one websocket, which a request opens whenever none is open."""

import asyncio
import json
import os
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from hotloop.replies import Done, Failure, Reply, RunDone, read_reply

DEFAULT_URL = "http://127.0.0.1:8000"
SCHEMES = {"http": "ws", "https": "wss", "ws": "ws", "wss": "wss"}
LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")
UNAUTHORIZED = 4401  # the code with which the server closes a socket for want of a key
REFUSALS = {403: "unauthorized", 429: "rate_limited"}  # by the status of the handshake
LSP_AGENT = "hotloop-lsp"  # the server's records tell the language server by this

Listener = Callable[[Reply | Failure], None]


class Connection:
    """Sends requests and routes their replies. A connection belongs to one event loop."""

    def __init__(self, url: str | None, key: str | None, user_agent: str) -> None:
        self._url = _socket_url(url or os.environ.get("HOTLOOP_URL") or DEFAULT_URL)
        key = (key or os.environ.get("HOTLOOP_API_KEY", "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise ValueError("This API key has a character in it that no key has.")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._user_agent = user_agent
        self._listeners: dict[int, tuple[Listener, bool]] = {}  # and whether it is a run's
        self._outbox: asyncio.Queue[str | None] = asyncio.Queue()
        self._serving: asyncio.Task[None] | None = None

    def request(self, request_id: int, frame: str, listener: Listener, is_run: bool) -> None:
        """Sends a request's frame. `listener` gets each reply, and always an ending."""
        self._serving = self._serving or asyncio.create_task(self._serve())
        self._listeners[request_id] = listener, is_run
        self.tell(frame)

    def tell(self, frame: str) -> None:
        """Sends a frame about an earlier request, or drops it if that request's socket is gone."""
        if self._serving:
            self._outbox.put_nowait(frame)

    async def close(self) -> None:
        """Sends the frames that are still queued, and then closes the socket."""
        if self._serving:
            self._outbox.put_nowait(None)
            await self._serving

    async def _serve(self) -> None:
        failure = _failure("disconnected", "The client was closed before this reply ended.")
        try:
            async with connect(
                self._url,
                additional_headers=self._headers,
                user_agent_header=self._user_agent,
                proxy=None if urlsplit(self._url).hostname in LOCAL_HOSTS else True,
                compression=None,
                max_size=None,
            ) as socket:
                await self._exchange(socket)
        except (OSError, EOFError, WebSocketException) as error:
            failure = self._explain(error)
        finally:
            listeners, self._listeners = self._listeners, {}
            self._serving, self._outbox = None, asyncio.Queue()
            for listener, _ in listeners.values():
                listener(failure)

    async def _exchange(self, socket: ClientConnection) -> None:
        writing = asyncio.create_task(self._write(socket))
        try:
            while True:
                self._deliver(await socket.recv())
        except ConnectionClosed as closed:
            if closed.rcvd_then_sent or not (closed.sent and closed.sent.code == 1000):
                raise
        finally:
            writing.cancel()

    async def _write(self, socket: ClientConnection) -> None:
        with suppress(ConnectionClosed):  # the reader meets it too
            while frame := await self._outbox.get():
                await socket.send(frame)
            await socket.close()

    def _deliver(self, message: str | bytes) -> None:
        frame = json.loads(message)
        if frame.get("id") not in self._listeners:
            return
        listener, is_run = self._listeners[frame["id"]]
        if reply := read_reply(frame, is_run=is_run):
            if isinstance(reply, Done | RunDone | Failure):
                del self._listeners[frame["id"]]
            listener(reply)

    def _explain(self, error: Exception) -> Failure:
        if isinstance(error, InvalidStatus) and error.response.status_code in REFUSALS:
            return _failure(REFUSALS[error.response.status_code], error.response.reason_phrase)
        if not isinstance(error, ConnectionClosed):
            problem = f"Can't reach Hotloop at {self._url} ({error or 'no answer'})."
            return _failure("disconnected", f"{problem} Is `hotloop up` running there?")
        if error.rcvd and error.rcvd.code == UNAUTHORIZED:
            return _failure("unauthorized", error.rcvd.reason)
        return _failure("disconnected", f"The connection to Hotloop was lost ({error}).")


def _failure(code: str, message: str) -> Failure:
    return Failure(seq=0, code=code, message=message)


def _socket_url(url: str) -> str:
    """Returns the socket's URL, given that of the playground, its OpenAI routes or the socket."""
    parts = urlsplit(url)
    if parts.scheme not in SCHEMES or not parts.hostname or parts.port == 0:
        raise ValueError(f"{url!r} is not an address like {DEFAULT_URL}.")
    base = parts.path.rstrip("/").removesuffix("/v1").removesuffix("/ws")
    return f"{SCHEMES[parts.scheme]}://{parts.netloc}{base}/ws/v1/"
