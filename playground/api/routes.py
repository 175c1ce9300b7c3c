"""Finds a request's handler, and stops it when its client leaves.

These routes are plain ASGI. Django's middleware has nothing to do for them, and would pass each
keystroke between threads.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from inference.errors import InferenceError
from playground import limits
from playground.accounts.gate import Receive, Scope, Send, headers_of
from playground.api.exchange import Exchange
from playground.api.infill.route import infill
from playground.api.openai import completions as openai
from playground.api.reading import UnreadableError, read_object
from playground.api.websocket.replies import INTERNAL_ERROR

log = logging.getLogger(__name__)

Handler = Callable[[Exchange, dict[str, Any]], Awaitable[None]]

POSTS: dict[str, Handler] = {
    "/v1/completions": openai.completions,
    "/v1/chat/completions": openai.chat_completions,
    "/infill": infill,
}
MODELS = "/v1/models"


async def fronts(scope: Scope, receive: Receive, send: Send) -> None:
    body = await _read_body(receive)
    answering = asyncio.create_task(_answer(scope, body, Exchange(scope["visitor"], send)))
    try:
        await receive()  # the disconnect, which also follows a whole answer
    finally:
        answering.cancel()
        await asyncio.gather(answering, return_exceptions=True)


async def _read_body(receive: Receive) -> bytes | None:
    """None for one that is too large."""
    body, more = bytearray(), True
    while more:
        message = await receive()
        more = message.get("more_body", False)
        if len(body) <= limits.BODY_BYTES:
            body += message.get("body", b"")
    return bytes(body) if len(body) <= limits.BODY_BYTES else None


async def _answer(scope: Scope, body: bytes | None, exchange: Exchange) -> None:
    try:
        await _route(scope, body, exchange)
    except UnreadableError as error:
        await exchange.fail("invalid_request", str(error), error.field)
    except InferenceError as error:
        await exchange.fail(error.code, str(error))
    except Exception:
        log.exception("A request to %r failed", scope["path"][:100])
        await exchange.fail(INTERNAL_ERROR.code, INTERNAL_ERROR.message)


async def _route(scope: Scope, body: bytes | None, exchange: Exchange) -> None:
    path = scope["path"].removesuffix("/")
    method = "POST" if path in POSTS else "GET"
    refuse = partial(exchange.fail, headers={"allow": method})
    if scope["method"] == "OPTIONS":  # a browser asks, without the key, whether it may send one
        asked = headers_of(scope).get("access-control-request-headers", "authorization")
        allowed = {"access-control-allow-headers": asked, "access-control-max-age": "7200"}
        await exchange.reply({}, headers=allowed)
    elif not scope["owner"]:
        await exchange.fail("unauthorized", scope["refusal"])
    elif path not in POSTS and not f"{path}/".startswith(f"{MODELS}/"):
        routes = ", ".join([*POSTS, MODELS])
        await exchange.fail("not_found", f"There is no such route. Hotloop has {routes}.")
    elif scope["method"] != method:
        await refuse("method_not_allowed", f"This route takes only {method}.")
    elif body is None:
        message = f"This body is larger than the limit of {limits.BODY_BYTES:,} bytes."
        await exchange.fail("body_too_large", message)
    elif path in POSTS:
        await POSTS[path](exchange, read_object(body, "body"))
    else:
        await openai.models(exchange, path.removeprefix(MODELS).removeprefix("/"))
