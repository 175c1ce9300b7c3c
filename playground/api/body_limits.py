"""ASGI middleware that refuses too long a body, or too many fields, before Django parses it."""

import json
import re
from typing import Any

from django.conf import settings

from playground import limits
from playground.accounts.gate import Application, Receive, Scope, Send, headers_of

FORM_BYTES = limits.MIB  # of a body outside the APIs and the workspaces

UPLOADS = re.compile(r"/workspaces/([^/]+/)?import")


def body_length(scope: Scope) -> int:
    """Returns the length of a request's body. Our server states it for a chunked body too."""
    return int(headers_of(scope).get("content-length", 0))


async def read_body(receive: Receive) -> bytes:
    pieces, more = [], True
    while more:
        message = await receive()
        more = message.get("more_body", False)
        pieces.append(message.get("body", b""))
    return b"".join(pieces)


def with_bounded_bodies(application: Application) -> Application:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        is_workspace = scope["path"].startswith("/workspaces/")
        problem = _length_problem(scope, is_workspace=is_workspace)
        if not (problem or is_workspace):
            form = await read_body(receive)
            problem, receive = _fields_problem(scope, form), _replaying(form, receive)
        if not problem:
            await application(scope, receive, send)
            return
        text, kind = problem, b"text/plain; charset=utf-8"
        if is_workspace:
            text, kind = json.dumps({"code": "too_large", "message": problem}), b"application/json"
        headers = [(b"content-type", kind)]
        await send({"type": "http.response.start", "status": 413, "headers": headers})
        await send({"type": "http.response.body", "body": text.encode()})

    return serve


def _length_problem(scope: Scope, *, is_workspace: bool) -> str | None:
    if UPLOADS.fullmatch(scope["path"]):
        noun, most, advice = "upload", limits.UPLOAD_BYTES, " Leave out .git and environments."
    elif is_workspace:
        noun, most, advice = "request", limits.WORKSPACE_JSON_BYTES, ""
    else:
        noun, most, advice = "form", FORM_BYTES, ""
    if (length := body_length(scope)) <= most:
        return None
    sizes = f"{length / limits.MIB:,.1f} MiB, and the limit is {most // limits.MIB} MiB"
    return f"This {noun} has {sizes}.{advice}"


def _fields_problem(scope: Scope, form: bytes) -> str | None:
    """Returns the refusal of too many fields. Django's own names the cause only in a traceback."""
    is_multipart = headers_of(scope).get("content-type", "").startswith("multipart/")
    in_form = form.count(b"\r\n--") if is_multipart else form.count(b"&") + 1
    count = max(in_form, scope.get("query_string", b"").count(b"&") + 1)
    if count <= (most := settings.DATA_UPLOAD_MAX_NUMBER_FIELDS):
        return None
    return f"This form has {count:,} fields, and the limit is {most:,}."


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body}]

    async def receive_again() -> dict[str, Any]:
        return unread.pop() if unread else await receive()

    return receive_again
