"""Keeps responses for `previous_response_id`. Each is found only by its owner."""

import json
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from pydantic import TypeAdapter

from playground import limits
from playground.api.models import StoredResponse
from playground.api.openai.responses.items import Input, Item

ITEMS: TypeAdapter[list[Item]] = TypeAdapter(Input)


@transaction.atomic
def save(owner: str, items: list[Item], response: dict[str, Any]) -> None:
    """Stores a response with the items that led to it, and deletes those past the limits."""
    conversation = json.dumps([item.model_dump() for item in items] + response["output"])
    text = json.dumps(response)
    size = len(conversation) + len(text)
    StoredResponse.objects.create(
        id=response["id"], owner=owner, size=size, response=text, conversation=conversation
    )
    own, total = StoredResponse.objects.filter(owner=owner), 0
    sizes = own.order_by("-created").values_list("created", "size")
    for count, (created, size) in enumerate(sizes, 1):
        total += size
        if count > limits.KEPT_RESPONSES or total > limits.KEPT_RESPONSE_BYTES:
            own.filter(created__lte=created).delete()
            break


def conversation(owner: str, response_id: str) -> list[Item] | None:
    """Returns all the items up to a response's end, or None if it isn't this owner's."""
    text = _named(owner, response_id).values_list("conversation", flat=True).first()
    return None if text is None else ITEMS.validate_python(json.loads(text))


def response(owner: str, response_id: str) -> dict[str, Any] | None:
    text = _named(owner, response_id).values_list("response", flat=True).first()
    return None if text is None else json.loads(text)


def delete(owner: str, response_id: str) -> bool:
    return bool(_named(owner, response_id).delete()[0])


def _named(owner: str, response_id: str) -> QuerySet:
    if not response_id.isidentifier():  # a database can't be asked for every string
        return StoredResponse.objects.none()
    return StoredResponse.objects.filter(owner=owner, id=response_id)
