"""Finds a request's handler, and stops it when its client leaves.

These routes are plain ASGI. Django's middleware has nothing to do for them, and would pass each
keystroke between threads.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from inference.errors import InferenceError
from playground import limits
from playground.accounts.gate import Receive, Scope, Send, headers_of
from playground.api.anthropic import messages
from playground.api.body_limits import body_length, read_body
from playground.api.errors import INTERNAL_ERROR
from playground.api.exchange import ErrorBody, Exchange, Json
from playground.api.infill.route import infill
from playground.api.openai import completions
from playground.api.openai import errors as openai_errors
from playground.api.openai.responses import routes as responses
from playground.parsing.reading import (
    LARGEST,
    LARGEST_WITH_IDS,
    Responder,
    read_object,
    without_blocking,
)

log = logging.getLogger(__name__)

# These only read the body and build its request, so they may run in a thread.
POSTS: dict[str, Callable[[Exchange, Json], Responder]] = {
    "/v1/completions": completions.completions,
    "/v1/chat/completions": completions.chat_completions,
    "/v1/responses": responses.create,
    "/v1/messages": messages.create,
    "/v1/messages/count_tokens": messages.count_tokens,
    "/infill": infill,
}
# These take no body, and get the rest of the path: the name of one member, or nothing.
COLLECTIONS: dict[str, dict[str, Callable[[Exchange, str], Awaitable[None]]]] = {
    "/v1/models": {"GET": completions.models},
    "/v1/responses": {"GET": responses.retrieve, "DELETE": responses.delete},
}


async def serve(scope: Scope, receive: Receive, send: Send) -> None:
    exchange = Exchange(scope["visitor"], send, _error_form(scope["path"]))
    if not scope["owner"] or body_length(scope) > limits.BODY_BYTES:
        await _answer(scope, None, exchange)  # a refusal, for which no body is read
        return
    if scope["method"] == "POST":
        try:
            exchange.charge()
        except InferenceError as error:
            await exchange.fail(error)
            return
    body = await read_body(receive)
    answering = asyncio.create_task(_answer(scope, body, exchange))
    try:
        await receive()  # the disconnect, which also follows a whole answer
    finally:
        answering.cancel()
        await asyncio.gather(answering, return_exceptions=True)


def _error_form(path: str) -> ErrorBody:
    if path.startswith("/v1/messages"):
        return messages.error_body
    if path.startswith("/v1/responses"):
        return openai_errors.response_error_body
    return openai_errors.error_body


async def _answer(scope: Scope, body: bytes | None, exchange: Exchange) -> None:
    try:
        await _route(scope, body, exchange)
    except InferenceError as error:
        await exchange.fail(error)
    except Exception:
        log.exception("A request to %r failed", scope["path"][:100])
        await exchange.fail(InferenceError(INTERNAL_ERROR.code, INTERNAL_ERROR.message))


async def _route(scope: Scope, body: bytes | None, exchange: Exchange) -> None:
    path, method = scope["path"].removesuffix("/"), scope["method"]
    collection = next((name for name in COLLECTIONS if f"{path}/".startswith(f"{name}/")), "")
    methods = ["POST"] if path in POSTS else [*COLLECTIONS.get(collection, ())]
    if method == "OPTIONS":  # a browser asks, without the key, whether it may send one
        asked = headers_of(scope).get("access-control-request-headers", "authorization")
        allowed = {
            "access-control-allow-headers": asked,
            "access-control-allow-methods": ", ".join(methods),
            "access-control-max-age": "7200",
        }
        await exchange.reply({}, headers=allowed)
    elif not scope["owner"]:
        raise InferenceError("unauthorized", scope["refusal"])
    elif not methods:
        routes = ", ".join(POSTS | COLLECTIONS)
        raise InferenceError("not_found", f"There is no such route. Hotloop has {routes}.")
    elif method not in methods:
        message = f"This route takes only {' and '.join(methods)}."
        error = InferenceError("method_not_allowed", message)
        await exchange.fail(error, {"allow": ", ".join(methods)})
    elif body is None:
        message = f"This body is larger than the limit of {limits.BODY_BYTES:,} bytes."
        raise InferenceError("body_too_large", message)
    elif path in POSTS:
        read, largest = POSTS[path], LARGEST_WITH_IDS if path == "/v1/completions" else LARGEST
        reply = await without_blocking(
            lambda: read(exchange, read_object(body, "body", largest)), body
        )
        await reply()
    else:
        await COLLECTIONS[collection][method](exchange, path[len(collection) + 1 :])
