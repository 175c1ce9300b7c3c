"""One gate in front of HTTP and websockets alike, so that no route can forget the checks."""

import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any

from django import db
from django.conf import settings

from playground.accounts.access import is_own_page
from playground.accounts.allowances import allowances
from playground.accounts.credentials import Credential, endings
from playground.accounts.user_agents import user_agent
from playground.accounts.visitors import Visitor, identify, keys_in

log = logging.getLogger(__name__)

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]
Application = Callable[[Scope, Receive, Send], Awaitable[None]]

UNAUTHORIZED = 4401  # the code with which a socket is closed for want of a key
CLOSINGS = {
    "key": (UNAUTHORIZED, "This API key was revoked."),
    "session": (UNAUTHORIZED, "You were signed out."),
    "guest": (4409, "You have signed in. Connect again."),
}

# These refuse a stranger by themselves, each in its clients' own format.
API_ROUTES = re.compile(r"/v1(/.*)?|/infill/?")
API_SOCKET = re.compile(r"/ws/v1/?")
# These have nothing to hide, or Django's login in front of them.
OPEN_ROUTES = re.compile(r"/(health|login|logout|account|admin)|/(admin|join|static)/.*")
ADMIN_SOCKETS = re.compile(r"/ws/admin/.*")


class Gate:
    """Refuses strangers, except on the paths above. It adds `visitor`, and each of its fields."""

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
        async with AsyncExitStack() as held:
            if refusal := await held.enter_async_context(allowances().socket(visitor.allowance)):
                await refuse_socket(receive, send, refusal, 429)
                return
            if visitor.credential and not ADMIN_SOCKETS.fullmatch(scope["path"]):
                await held.enter_async_context(closed_with(visitor.credential, send))
            await self.application(scope, receive, send)


def closed_with(credential: Credential, send: Send) -> AbstractAsyncContextManager[None]:
    """Closes a socket when the key, the session or the guest that opened it ends."""

    async def close() -> None:
        code, reason = CLOSINGS[credential.kind]
        await send({"type": "websocket.close", "code": code, "reason": reason})

    return endings.watching(credential, close)


async def refuse_socket(receive: Receive, send: Send, reason: str, status: int = 403) -> None:
    """Fail the opening handshake."""
    await receive()
    await send({"type": "websocket.close", "reason": reason, "status": status})


def headers_of(scope: Scope) -> dict[str, str]:
    """A repeated header's values are joined, so that a second Host or Origin fails its check."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}; {value}" if name in headers else value
    return headers


def _scheme(headers: dict[str, str]) -> dict[str, str]:
    """Behind an HTTPS address, a request is secure unless the proxy says that it was not."""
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
