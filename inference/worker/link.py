"""The worker's end of Redis: heartbeats, taking a request, and reporting on it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from redis import Redis
from redis.commands.core import Script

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
    closing: threading.Event  # set when the worker is stopping
    _report: Script

    def report(self, *events: Event) -> bool:
        """Sends the events, and in the same round trip learns whether the reply is still wanted."""
        parts = (part for event in events for part in codec.encode_event(event))
        return bool(self._report(*scripts.call(self.id, *parts)))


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
        self.claim: Claim | None = None
        self.closing = threading.Event()

    def announce(self, info: WorkerInfo) -> None:
        """Renews the leases of the worker and of its request, which may be in a long pass."""
        lease = int(limits.WORKER_LEASE * 1000)
        with self._redis.pipeline() as commands:
            commands.set(keys.worker(info.id), codec.encode_worker(info), px=lease)
            commands.sadd(keys.WORKERS, info.id)
            commands.pexpire(keys.WORKERS, lease)
            commands.execute()
        if claim := self.claim:
            claim.report()

    def withdraw(self, worker_id: str) -> None:
        with self._redis.pipeline() as commands:
            commands.delete(keys.worker(worker_id))
            commands.srem(keys.WORKERS, worker_id)
            commands.execute()

    @contextmanager
    def next_request(self, worker_id: str = "") -> Iterator[Claim | None]:
        """Holds the most urgent request for the block. With none, it first waits a little."""
        taken: Any = self._claim(args=["", keys.own_queue(worker_id)])
        if taken:
            name, payload, queue_ms = taken
            request_id = name.decode(errors="replace")
            self.claim = Claim(request_id, payload, float(queue_ms), self.closing, self._report)
        else:
            self._redis.blpop([keys.DOORBELL], limits.IDLE_WAIT)
        try:
            yield self.claim
        finally:
            self.claim = None
