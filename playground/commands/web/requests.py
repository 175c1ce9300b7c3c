"""HTTP requests that bound their bodies, and their replies' backlog."""

import asyncio
from contextlib import suppress
from io import BytesIO
from typing import IO, Any

from daphne.http_protocol import HTTPFactory, WebRequest
from django import db

from playground import limits
from playground.accounts.gate import Receive, headers_of
from playground.accounts.visitors import identify
from playground.commands.web.backlog import Backlog

PIECE_BYTES = 256 << 10  # of a body, that the application gets at a time
TOO_LARGE = (
    f"This body is over the limit of {limits.FATAL_BODY_BYTES // limits.MIB} MiB.\n".encode()
)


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
