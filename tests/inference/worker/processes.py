"""Requests for workers that run as processes of their own."""

import uuid

from inference.events import Delta
from inference.request import Raw, Request

CODE = Raw("def area(radius):")
ENDLESS = 190_000


def request(prompt=CODE, **options):
    """Of one agent, so that none interrupts another."""
    return Request(uuid.uuid4().hex, "owner", prompt, seed=0, front="agent", **options)


def begin_endless_reply(client):
    sent = request(max_tokens=ENDLESS)
    stream = client.stream(sent)
    next(stream)
    assert isinstance(next(stream), Delta)
    return sent.id, stream


def last(stream):
    *_, ending = stream
    return ending
