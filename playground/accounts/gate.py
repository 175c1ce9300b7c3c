"""One gate in front of HTTP and websockets alike, so that no route can forget the checks."""

import re
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from django.conf import settings

from playground.accounts.access import is_own_page
from playground.accounts.keys import revocations
from playground.accounts.models import ApiKey
from playground.accounts.visitors import bearer, identify

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]
Application = Callable[[Scope, Receive, Send], Awaitable[None]]

UNAUTHORIZED = 4401  # the code with which a socket is closed for want of a key

# These refuse a stranger by themselves, each in its clients' own format.
API_ROUTES = re.compile(r"/v1(/.*)?|/infill/?")
API_SOCKET = re.compile(r"/ws/v1/?")
# These have nothing to hide, or Django's login in front of them.
OPEN_ROUTES = re.compile(r"/health|/login|/admin|/(admin|static)/.*")
ADMIN_SOCKETS = re.compile(r"/ws/admin/.*")


class Gate:
    """Refuses strangers, except on the paths above.

    It adds to the scope each field of `Visitor`, and `staff_key`: whether `key` is a staff one.
    """

    def __init__(self, application: Application) -> None:
        self.application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = headers_of(scope)
        peer = scope["client"][0] if scope.get("client") else None
        visitor = await identify(peer, headers)
        key = visitor.key
        if visitor.refusal and not _is_open(scope, headers):
            await _refuse(scope, receive, send, visitor.refusal)
            return
        admitted = {
            **vars(visitor),
            "staff_key": bool(key and key.staff),
            # Daphne takes this from a header, and routes would then see another path than we did.
            "root_path": "",
        }
        is_socket = scope["type"] == "websocket"
        async with closed_when_revoked(key, send) if key and is_socket else nullcontext():
            await self.application(scope | admitted, receive, send)


def closed_when_revoked(key: ApiKey, send: Send) -> AbstractAsyncContextManager[None]:
    async def close() -> None:
        reason = "This API key was revoked."
        await send({"type": "websocket.close", "code": UNAUTHORIZED, "reason": reason})

    return revocations.watching(key, close)


async def refuse_socket(receive: Receive, send: Send, reason: str) -> None:
    """Fail the opening handshake with 403."""
    await receive()
    await send({"type": "websocket.close", "reason": reason})


def headers_of(scope: Scope) -> dict[str, str]:
    """A repeated header's values are joined, so that a second Host or Origin fails its check."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}; {value}" if name in headers else value
    return headers


def _is_open(scope: Scope, headers: dict[str, str]) -> bool:
    path = scope["path"]
    if scope["type"] != "websocket":
        return bool(OPEN_ROUTES.fullmatch(path) or API_ROUTES.fullmatch(path))
    if ADMIN_SOCKETS.fullmatch(path):  # a browser sends the login's cookie from other pages too
        return is_own_page(headers, settings.HOTLOOP.public_origin)
    return bool(API_SOCKET.fullmatch(path)) and not bearer(headers)  # an `auth` frame may follow


async def _refuse(scope: Scope, receive: Receive, send: Send, reason: str) -> None:
    if scope["type"] == "websocket":
        await refuse_socket(receive, send, reason)
        return
    status, headers = 403, [(b"content-type", b"text/plain; charset=utf-8")]
    if scope["path"] == "/" and "text/html" in headers_of(scope).get("accept", ""):
        status, headers = 302, [*headers, (b"location", b"/login")]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": f"{reason}\n".encode()})
