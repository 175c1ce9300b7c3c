"""One gate in front of HTTP and websockets alike, so that no route can forget the checks."""

from collections.abc import Awaitable, Callable
from typing import Any

from django.conf import settings
from django.http import parse_cookie

from playground.accounts.access import refusal
from playground.accounts.guests import owner_of

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]

OPEN_PATH = "/health"


class Gate:
    """Refuses strangers, and sets `scope["owner"]`: None for a stranger on the open path."""

    def __init__(self, application: Callable[[Scope, Receive, Send], Awaitable[None]]) -> None:
        self.application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = _headers(scope)
        peer = scope["client"][0] if scope.get("client") else None
        reason = refusal(peer, headers, settings.HOTLOOP.public_url)
        if reason is None:
            owner = owner_of(parse_cookie(headers.get("cookie", "")))
            await self.application({**scope, "owner": owner}, receive, send)
        elif scope["type"] == "websocket":
            await refuse_socket(receive, send, reason)
        elif scope["path"] == OPEN_PATH:
            await self.application({**scope, "owner": None}, receive, send)
        else:
            plain_text = [(b"content-type", b"text/plain; charset=utf-8")]
            await send({"type": "http.response.start", "status": 403, "headers": plain_text})
            await send({"type": "http.response.body", "body": f"{reason}\n".encode()})


async def refuse_socket(receive: Receive, send: Send, reason: str) -> None:
    """Fail the opening handshake with 403."""
    await receive()
    await send({"type": "websocket.close", "reason": reason})


def _headers(scope: Scope) -> dict[str, str]:
    """A repeated header's values are joined, so that a second Host or Origin fails its check."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}; {value}" if name in headers else value
    return headers
