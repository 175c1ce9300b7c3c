"""Names the Redis keys. Each key expires unless a live client or worker renews it."""

import hashlib

from inference.request import Chat, Raw, Request

PREFIX = "hotloop:inference:"

# A queue is a sorted set of ids.
URGENT, OTHERS = f"{PREFIX}queue:completions", f"{PREFIX}queue:chats"
QUEUES = (URGENT, OTHERS)  # of the requests that any worker may take
FOR_MODEL = ":for:"
SERVED = f"{PREFIX}served:"  # and a queue: the highest score that has been taken from it
OWNED = f"{PREFIX}owned:"  # and a queue and an owner: the set of ids that they have put there
WORKERS = f"{PREFIX}workers"  # a set of worker ids
_OPENING = 1024  # characters of its first message, by which a conversation is known


def for_model(queue: str, model: str) -> str:
    """Returns the variant of a queue that holds the requests for one model."""
    return queue + FOR_MODEL + model if model else queue


def model_of(queue: str) -> str:
    return queue.partition(FOR_MODEL)[2]


def own_queue(worker_id: str) -> str:
    """Returns the queue of the requests that only this worker may take."""
    return f"{PREFIX}queue:of:{worker_id}"


def queues_through(request: Request) -> tuple[str, ...]:
    """Returns the queues that are served before the request's own, and then its own."""
    kinds = QUEUES[:1] if request.urgent and not request.worker else QUEUES
    models = ("", request.model) if request.model else ("",)
    queues = [for_model(kind, model) for kind in kinds for model in models]
    return (*queues, own_queue(request.worker)) if request.worker else tuple(queues)


def request(request_id: str) -> str:
    """Returns the key of a request's hash, whose fields scripts.py lists."""
    return f"{PREFIX}request:{request_id}"


def events(request_id: str) -> str:
    """Returns the key of a request's stream, whose entries are numbered 0-1, 0-2 and so on."""
    return f"{PREFIX}events:{request_id}"


def subject(request: Request) -> str:
    """Returns the key for cache affinity, which is one for each owner's file or conversation."""
    # The key names the worker that last read that text, and so may have it in a KV cache.
    prompt = request.prompt
    if isinstance(prompt, Chat):  # a side request begins otherwise, and mustn't draw a chat away
        topic = "".join(message.content[:_OPENING] for message in prompt.messages[:1])
    else:
        topic = "" if isinstance(prompt, Raw) else prompt.path
    name = repr((request.owner, request.model, type(prompt).__name__, topic))
    return f"{PREFIX}subject:{hashlib.blake2b(name.encode(), digest_size=12).hexdigest()}"


def worker(worker_id: str) -> str:
    """Returns the key that holds the worker's latest heartbeat."""
    return f"{PREFIX}worker:{worker_id}"


def doorbell(worker_id: str) -> str:
    """Returns the key of the list that an idle worker blocks on. A new request pushes to it."""
    return f"{PREFIX}doorbell:{worker_id}"
