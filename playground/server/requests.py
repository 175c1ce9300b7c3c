"""HTTP requests that bound their bodies, and their replies' backlog."""

import asyncio
from contextlib import suppress
from typing import Any

from daphne.http_protocol import HTTPFactory, WebRequest
from django import db

from playground import limits
from playground.accounts.gate import headers_of
from playground.accounts.visitors import identify
from playground.server.backlog import Backlog


class BoundedRequest(WebRequest):
    """Twisted stores a whole body before the gate sees it, so a large one's sender is looked up."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.backlog = Backlog()
        self._body_size = 0
        self._looking_up: asyncio.Task[None] | None = None
        self._is_stranger = False
        # Django reads forms, within its limits. Twisted would too, and hold up every socket.
        super().__init__(*args, **kwargs, parsePOSTFormSubmission=False)

    def handleContentChunk(self, data: bytes) -> None:
        self._body_size += len(data)
        if self._body_size > limits.FATAL_BODY_BYTES:
            self.transport.abortConnection()
        elif self._is_stranger:  # the rest is read and dropped, so that the refusal gets through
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
                self._is_stranger = not visitor.owner
        finally:
            transport.resumeProducing()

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
