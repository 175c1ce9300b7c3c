"""`/v1/responses`: making a response, and reading or deleting one that was stored."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from django.db import OperationalError

from inference.errors import InferenceError
from inference.limits import WHOLE_CONTEXT
from playground import limits
from playground.api.exchange import Exchange, Json
from playground.api.openai.responses import store
from playground.api.openai.responses.bodies import ResponseBody, read_body
from playground.api.openai.responses.items import Item
from playground.api.openai.responses.writer import ResponseWriter
from playground.databases import in_thread, storage_failure
from playground.parsing.reading import Responder

T = TypeVar("T")

NO_SUCH_RESPONSE = (
    "You have no stored response with this id. One is kept for up to "
    f"{limits.RESPONSE_AGE.days} days, unless it was made with store: false."
)


def create(exchange: Exchange, fields: Json) -> Responder:
    return partial(_respond, exchange, read_body(fields))


async def _respond(exchange: Exchange, body: ResponseBody) -> None:
    items = await _earlier_items(exchange, body) + body.input
    request = body.request(body.chat(items), exchange.owner, "responses")
    if request.max_tokens is None:
        request = replace(request, max_tokens=WHOLE_CONTEXT)
    writer = ResponseWriter(exchange, body)
    try:
        whole, done = await exchange.generate(request, writer.write if body.stream else None)
        if not body.stream:
            writer.write(whole)
        response = writer.response(done)
        if body.store:  # before the client has it, since its next request may name it at once
            await _in_database(store.save, exchange.owner, items, response)
    except InferenceError as error:
        # Codex notices a full context only in a stream's `response.failed`.
        if not (exchange.streaming or (body.stream and error.code == "prompt_too_long")):
            raise
        await exchange.events(writer.fail(error))
    else:
        if not body.stream:
            await exchange.reply(response)
            return
        await exchange.events(writer.close_reply(response))
    await exchange.end_events()


async def retrieve(exchange: Exchange, response_id: str) -> None:
    exchange.charge()
    if not (response := await _in_database(store.response, exchange.owner, response_id)):
        raise InferenceError("not_found", NO_SUCH_RESPONSE)
    await exchange.reply(response)


async def delete(exchange: Exchange, response_id: str) -> None:
    exchange.charge()
    if not await _in_database(store.delete, exchange.owner, response_id):
        raise InferenceError("not_found", NO_SUCH_RESPONSE)
    await exchange.reply({"id": response_id, "object": "response", "deleted": True})


async def _earlier_items(exchange: Exchange, body: ResponseBody) -> list[Item]:
    if body.previous_response_id is None:
        return []
    items = await _in_database(store.conversation, exchange.owner, body.previous_response_id)
    if items is None:
        raise InferenceError("previous_response_not_found", NO_SUCH_RESPONSE)
    return items


async def _in_database(work: Callable[..., T], *arguments: Any) -> T:
    try:
        return await in_thread(work)(*arguments)
    except OperationalError as error:
        raise InferenceError(**storage_failure(error)) from None
