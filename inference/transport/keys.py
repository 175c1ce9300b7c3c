"""The Redis keys. Each expires unless a live client or worker renews it."""

from inference.request import Request

PREFIX = "hotloop:inference:"

URGENT = f"{PREFIX}queue:completions"
QUEUES = (URGENT, f"{PREFIX}queue:chats")  # lists of ids, most urgent first
DOORBELL = f"{PREFIX}doorbell"  # a list that idle workers block on
WORKERS = f"{PREFIX}workers"  # a set of worker ids


def queues_through(request: Request) -> tuple[str, ...]:
    """The queues that are served before this request's, and then its own."""
    if request.worker:
        return (*QUEUES, own_queue(request.worker))
    return QUEUES[:1] if request.urgent else QUEUES


def own_queue(worker_id: str) -> str:
    """The requests that only this worker may take."""
    return f"{PREFIX}queue:of:{worker_id}"


def request(request_id: str) -> str:
    """A hash of `payload`, `queue` and `submitted`, and later `claimed_until` and `cancelled`."""
    return f"{PREFIX}request:{request_id}"


def events(request_id: str) -> str:
    """A stream whose entries are numbered 0-1, 0-2 and so on."""
    return f"{PREFIX}events:{request_id}"


def worker(worker_id: str) -> str:
    """The worker's latest heartbeat."""
    return f"{PREFIX}worker:{worker_id}"
