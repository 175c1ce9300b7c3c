"""The worker's end of Redis: heartbeats, taking a request, and reporting on it."""

import json
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from redis import Redis

from inference import limits
from inference.errors import InferenceError
from inference.events import Delta, Event
from inference.status import WorkerInfo
from inference.transport import codec, keys, scripts


@dataclass(frozen=True)
class Taker:
    """What the queues need to know of a worker."""

    id: str = ""
    model: str = ""
    cache_wait: float = 0  # seconds for which others leave it a request that it may have cached


@dataclass(frozen=True)
class Claim:
    """A request that this worker has taken."""

    id: str
    owner: str
    number: int  # once the request has been handed on, nothing under this number counts
    payload: bytes
    queue_ms: float
    urgent: bool
    sent: tuple[Delta, ...]  # by the workers that had it before
    link: "Link"

    def report(self, *events: Event) -> int:
        """Sends the events. The same round trip brings back `UNWANTED`, `WANTED` or `OUTRANKED`."""
        return self.link.report(self, events)

    def hand_on(self, *, blamed: bool = False) -> None:
        """Leaves the rest to another worker. blamed: the request may have broken this one."""
        self.link.hand_on(self, blamed=blamed)


class Link:
    """Any method may raise `RedisError`, and works again once Redis is back."""

    def __init__(self, redis_url: str, taker: Taker | None = None) -> None:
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
        self._hand_on = self._redis.register_script(scripts.HAND_ON)
        self._only_urgent_since: float | None = None
        self._model_first: set[str] = set()  # the kinds whose queue for our model has the next turn
        self.taker = taker or Taker()
        self.claims: tuple[Claim, ...] = ()  # the last is at work, and the others are paused
        self.progressed = time.monotonic()  # when a request last began, or a pass ended
        self.draining = threading.Event()  # set when the worker takes no more requests
        self.closing = threading.Event()  # set when it gives up those in hand too

    def announce(self, info: WorkerInfo) -> None:
        """Renews the leases of the worker and of its requests, which may be in a long pass."""
        if self.draining.is_set():
            self.withdraw(info.id)
        else:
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

    def report(self, claim: Claim, events: Sequence[Event]) -> int:
        parts = (part for event in events for part in codec.encode_event(event))
        urgent = keys.for_model(keys.URGENT, self.taker.model)
        call = scripts.call(claim.id, claim.number, self.taker.id, urgent, *parts)
        return int(self._report(*call))

    def hand_on(self, claim: Claim, *, blamed: bool) -> None:
        self._hand_on(*scripts.call(claim.id, claim.number, int(blamed)))

    def next_request(self) -> AbstractContextManager[Claim | None]:
        """Holds the most urgent request for the block. With none, it first waits a little.

        After a long row of urgent ones it prefers another, so that those get their turn too.
        """
        since = self._only_urgent_since or time.monotonic()
        overdue = time.monotonic() - since >= limits.LONGEST_PAUSE
        kinds = keys.QUEUES[::-1] if overdue else keys.QUEUES
        claim, kept = self._take(kinds, (), keys.own_queue(self.taker.id))
        self._only_urgent_since = since if claim and claim.urgent else None
        if not claim:
            wait = limits.KEPT_WAIT if kept else limits.IDLE_WAIT
            self._redis.blpop([keys.doorbell(self.taker.id)], wait)
        return self._holding(claim)

    def take(self, *, urgent: bool, not_of: Iterable[str] = ()) -> Claim | None:
        """Holds the next request of one kind, unless it is of these owners, until `release`."""
        claim, _ = self._take([keys.URGENT if urgent else keys.OTHERS], not_of)
        if claim:
            self.claims = (claim, *self.claims)
        return claim

    def note_running(self, claim: Claim) -> None:
        self.claims, self.progressed = (*self._others(claim), claim), time.monotonic()

    def release(self, claim: Claim) -> None:
        self.claims = self._others(claim)

    def _others(self, claim: Claim) -> tuple[Claim, ...]:
        return tuple(c for c in self.claims if (c.id, c.number) != (claim.id, claim.number))

    def _take(
        self, kinds: Sequence[str], not_of: Iterable[str], *then: str
    ) -> tuple[Claim | None, bool]:
        """A claim, or else whether some request is kept for another worker for now."""
        taker, queues = self.taker, []
        for kind in kinds:
            named = keys.for_model(kind, taker.model)
            queues += [named, kind] if kind in self._model_first else [kind, named]
        wait_ms = round(taker.cache_wait * 1000)
        skipped = json.dumps(dict.fromkeys(not_of, True))
        taken: Any = self._claim(args=[taker.id, taker.model, wait_ms, skipped, *queues, *then])
        if isinstance(taken, int):
            return None, bool(taken)
        name, owner, payload, queue_ms, queue_name, number, entries = taken
        queue = queue_name.decode()
        self._model_first = {kind for kind in self._model_first if not queue.startswith(kind)}
        self._model_first |= {queue}.intersection(keys.QUEUES)
        events = (codec.decode_event(*fields) for _, fields in entries)
        sent = tuple(event for event in events if isinstance(event, Delta))
        urgent, request_id = queue.startswith(keys.URGENT), name.decode(errors="replace")
        fields = owner.decode(), number, payload, float(queue_ms), urgent, sent
        return Claim(request_id, *fields, self), False

    @contextmanager
    def _holding(self, claim: Claim | None) -> Iterator[Claim | None]:
        if claim:
            self.note_running(claim)
        try:
            yield claim
        finally:
            if claim:
                self.release(claim)
