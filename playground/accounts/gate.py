"""The ASGI middleware that checks each HTTP request and websocket, so no route can forget to."""

import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any

from django import db
from django.conf import settings

from playground.accounts.access import is_own_page, user_agent
from playground.accounts.credentials import Credential, revocations
from playground.accounts.rate_limits import rate_limiter
from playground.accounts.visitors import Visitor, identify, keys_in

log = logging.getLogger(__name__)

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]
Application = Callable[[Scope, Receive, Send], Awaitable[None]]

UNAUTHORIZED = 4401  # the code with which a socket is closed for want of a key
# Tells the web server that a socket has an owner. It keeps little of what other sockets send.
SIGNED_IN = {"type": "websocket.signed_in", "signed_in": True}
CLOSE_REASONS = {
    "key": (UNAUTHORIZED, "This API key was revoked."),
    "session": (UNAUTHORIZED, "You were signed out."),
    "guest": (4409, "You have signed in. Connect again."),
}

# These refuse an unauthenticated client by themselves, each in its clients' own format.
API_ROUTES = re.compile(r"/v1(/.*)?|/infill/?")
API_SOCKET = re.compile(r"/ws/v1/?")
# These have nothing to hide, or Django's login in front of them.
OPEN_ROUTES = re.compile(r"/(health|login|logout|account|admin)|/(admin|join|static)/.*")
ADMIN_SOCKETS = re.compile(r"/ws/admin/.*")


class Gate:
    """Refuses unauthenticated clients, except on the paths above.

    It adds `visitor`, and each of the visitor's fields, to the ASGI scope.
    """

    def __init__(self, application: Application) -> None:
        self.application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = headers_of(scope)
        user_agent.set(headers.get("user-agent", ""))
        peer = scope["client"][0] if scope.get("client") else None
        try:  # a static file is the same for all, so it needn't wait for the database
            visitor = await identify(peer, {} if scope["path"].startswith("/static/") else headers)
        except db.Error as error:
            log.warning("Can't look up a key or a session: %s", error)
            if scope["path"] != "/health":  # which names the outage to anyone
                await _refuse(scope, receive, send, "The database isn't answering. Try again.", 503)
                return
            visitor = await identify(peer, {})
        if visitor.refusal and not _is_open(scope, headers):
            await _refuse(scope, receive, send, visitor.refusal, 403)
            return
        # Daphne takes root_path from a header, and routes would then see another path than we did.
        scope = {**scope, **vars(visitor), "visitor": visitor, "root_path": ""}
        if scope["type"] == "websocket":
            await self._serve_socket(scope, receive, send, visitor)
        else:
            await self.application(scope | _scheme(headers), receive, send)

    async def _serve_socket(
        self, scope: Scope, receive: Receive, send: Send, visitor: Visitor
    ) -> None:
        async def send_for_owner(message: dict[str, Any]) -> None:
            await send(SIGNED_IN | message if message["type"] == "websocket.accept" else message)

        async with AsyncExitStack() as held:
            if refusal := await held.enter_async_context(
                rate_limiter().socket(visitor.rate_limit_key)
            ):
                await refuse_socket(receive, send, refusal, 429)
                return
            if visitor.credential and not ADMIN_SOCKETS.fullmatch(scope["path"]):
                await held.enter_async_context(closed_on_revocation(visitor.credential, send))
            await self.application(scope, receive, send_for_owner if visitor.owner else send)


def closed_on_revocation(credential: Credential, send: Send) -> AbstractAsyncContextManager[None]:
    """Closes a socket when the key, the session or the guest that opened it ends."""

    async def close() -> None:
        code, reason = CLOSE_REASONS[credential.kind]
        await send({"type": "websocket.close", "code": code, "reason": reason})

    return revocations.watching(credential, close)


async def refuse_socket(receive: Receive, send: Send, reason: str, status: int = 403) -> None:
    """Fails a websocket's opening handshake."""
    await receive()
    await send({"type": "websocket.close", "reason": reason, "status": status})


def headers_of(scope: Scope) -> dict[str, str]:
    """Returns the headers. Repeated ones are joined, so a second Host or Origin is refused."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}; {value}" if name in headers else value
    return headers


def _scheme(headers: dict[str, str]) -> dict[str, str]:
    """Marks a request to an HTTPS address as secure, unless the proxy says that it was not."""
    is_public = (settings.HOTLOOP.public_origin or "").startswith("https:")
    return {"scheme": "https"} if is_public and headers.get("x-forwarded-proto") != "http" else {}


def _is_open(scope: Scope, headers: dict[str, str]) -> bool:
    path = scope["path"]
    if scope["type"] != "websocket":
        return bool(OPEN_ROUTES.fullmatch(path) or API_ROUTES.fullmatch(path))
    if ADMIN_SOCKETS.fullmatch(path):  # a browser sends the login's cookie from other pages too
        return is_own_page(headers, settings.HOTLOOP.public_origin)
    return bool(API_SOCKET.fullmatch(path)) and not keys_in(headers)  # an `auth` frame may follow


async def _refuse(scope: Scope, receive: Receive, send: Send, reason: str, status: int) -> None:
    if scope["type"] == "websocket":
        await refuse_socket(receive, send, reason, status)
        return
    headers = [(b"content-type", b"text/plain; charset=utf-8")]
    if (status, scope["path"]) == (403, "/") and "text/html" in headers_of(scope).get("accept", ""):
        status, headers = 302, [*headers, (b"location", b"/login")]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": f"{reason}\n".encode()})
