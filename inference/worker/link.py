"""The worker's end of Redis: heartbeats, taking a request, and reporting on it."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from redis import Redis

from inference import limits
from inference.errors import InferenceError
from inference.events import Event, Failed
from inference.status import WorkerInfo
from inference.transport import codec, keys, scripts

STOPPED = Failed("worker_lost", "The inference worker was stopped during this reply. Try again.")


@dataclass(frozen=True)
class Claim:
    """A request that this worker has taken."""

    id: str
    payload: bytes
    queue_ms: float
    urgent: bool
    link: "Link"

    def report(self, *events: Event) -> int:
        """Sends the events. The same round trip brings back `UNWANTED`, `WANTED` or `OUTRANKED`."""
        return self.link.report(self.id, events)


class Link:
    """Any method may raise `RedisError`, and works again once Redis is back."""

    def __init__(self, redis_url: str) -> None:
        try:
            self._redis = Redis.from_url(
                redis_url,
                protocol=2,
                socket_timeout=limits.REDIS_TIMEOUT,
                socket_connect_timeout=limits.REDIS_TIMEOUT,
            )
        except ValueError as error:
            raise InferenceError("unavailable", f"The Redis URL is not valid: {error}.") from None
        self._claim = self._redis.register_script(scripts.CLAIM)
        self._report = self._redis.register_script(scripts.REPORT)
        self._only_urgent_since: float | None = None
        self.claims: tuple[Claim, ...] = ()  # a second one has interrupted the first
        self.closing = threading.Event()  # set when the worker is stopping

    def announce(self, info: WorkerInfo) -> None:
        """Renews the leases of the worker and of its requests, which may be in a long pass."""
        lease = int(limits.WORKER_LEASE * 1000)
        with self._redis.pipeline() as commands:
            commands.set(keys.worker(info.id), codec.encode_worker(info), px=lease)
            commands.sadd(keys.WORKERS, info.id)
            commands.pexpire(keys.WORKERS, lease)
            commands.execute()
        for claim in self.claims:
            claim.report()

    def withdraw(self, worker_id: str) -> None:
        with self._redis.pipeline() as commands:
            commands.delete(keys.worker(worker_id))
            commands.srem(keys.WORKERS, worker_id)
            commands.execute()

    def report(self, request_id: str, events: Sequence[Event]) -> int:
        parts = (part for event in events for part in codec.encode_event(event))
        return int(self._report(*scripts.call(request_id, *parts)))

    @contextmanager
    def next_request(self, worker_id: str = "") -> Iterator[Claim | None]:
        """Holds the most urgent request for the block. With none, it first waits a little.

        After a long row of urgent ones it prefers another, so that those get their turn too.
        """
        since = self._only_urgent_since or time.monotonic()
        overdue = time.monotonic() - since >= limits.LONGEST_PAUSE
        queues = keys.QUEUES[::-1] if overdue else keys.QUEUES
        with self._take([*queues, keys.own_queue(worker_id)]) as claim:
            self._only_urgent_since = since if claim and claim.urgent else None
            if not claim:
                self._redis.blpop([keys.DOORBELL], limits.IDLE_WAIT)
            yield claim

    def next_urgent_request(self) -> AbstractContextManager[Claim | None]:
        return self._take([keys.URGENT])

    @contextmanager
    def _take(self, queues: Sequence[str]) -> Iterator[Claim | None]:
        taken: Any = self._claim(args=["", *queues])
        if not taken:
            yield None
            return
        name, payload, queue_ms, queue = taken
        urgent = queue.decode() == keys.URGENT
        claim = Claim(name.decode(errors="replace"), payload, float(queue_ms), urgent, self)
        self.claims += (claim,)
        try:
            yield claim
        finally:
            self.claims = self.claims[:-1]
