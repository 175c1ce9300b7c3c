"""Observes requests as their tokens arrive, and leaves what can wait or fail to a thread."""

import atexit
import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from uuid import UUID

from redis import RedisError

from inference.events import Delta, Done, Event, Failed
from inference.request import Chat, Request
from playground import limits
from playground.accounts.access import user_agent
from playground.telemetry.recording import throughput
from playground.telemetry.recording.observations import Feedback, Observation, ObservedRequest

log = logging.getLogger(__name__)


class Writer:
    """Stores observations in batches. Any thread may call it, and only `flush` and `close` wait."""

    def __init__(self, redis_url: str, save: Callable[[Sequence[Observation]], None]) -> None:
        self._redis_url = redis_url
        self._save = save
        self._open: dict[str, ObservedRequest] = {}
        self._arrivals: deque[tuple[float, int]] = deque(maxlen=limits.UNWRITTEN_RECORDS)
        self._unwritten: deque[Observation] = deque(maxlen=limits.UNWRITTEN_RECORDS)
        self._refused: list[Observation] = []
        self._wanted = threading.Event()
        self._writing = threading.Lock()
        threading.Thread(target=self._work, name="telemetry", daemon=True).start()
        atexit.register(self.close)

    def begin(self, request: Request, run_id: UUID | None = None) -> ObservedRequest:
        kind = "benchmark" if request.front == "benchmark" else type(request.prompt).__name__
        kind = "count" if request.count_only else kind
        seen = ObservedRequest(request.id, request.owner, request.front, kind.lower(), run_id)
        seen.user_agent = user_agent.get()[: limits.ID_CHARACTERS]
        if isinstance(request.prompt, Chat) and request.prompt.tools and not request.count_only:
            seen.tools = {}
        self._open.setdefault(request.id, seen)
        return seen

    def see(self, seen: ObservedRequest, event: Event) -> None:
        if isinstance(event, Delta):
            seen.tokens += len(event.token_ids)
            if event.calls and seen.tools is not None:
                seen.tools |= {call.index: call.name for call in event.calls if call.name}
            self._arrivals.append((time.time(), len(event.token_ids)))
            self._wake()
        elif isinstance(event, Done | Failed):
            seen.last = event
            self.end(seen)

    def end(self, seen: ObservedRequest) -> None:
        """Ends a request and queues its record. A second call does nothing."""
        if self._open.get(seen.id) is seen and self._open.pop(seen.id, None) is not None:
            seen.finish()
            self.add(seen)

    def rate(self, feedback: Feedback) -> None:
        seen = self._open.get(feedback.request_id)
        if seen is None:
            self.add(feedback)
        elif seen.owner == feedback.owner:
            seen.accepted = feedback.accepted

    def add(self, observation: Observation) -> None:
        self._unwritten.append(observation)
        self._wake()

    def flush(self) -> None:
        """Stores what has ended. What the database refuses is kept, and tried again."""
        with self._writing:
            new = [self._unwritten.popleft() for _ in range(len(self._unwritten))]
            if not (batch := self._refused + new):
                return
            try:
                self._save(batch)
            except Exception as error:  # nothing that goes wrong here may harm a request
                if not self._refused:
                    log.warning("Speed records can't be stored just now: %s", error)
                self._refused = batch[-limits.UNWRITTEN_RECORDS :]
                self._wake()
            else:
                self._refused = []

    def close(self) -> None:
        for seen in list(self._open.values()):
            self.end(seen)
        self.flush()

    def _wake(self) -> None:
        if not self._wanted.is_set():
            self._wanted.set()

    def _work(self) -> None:
        while self._wanted.wait():
            time.sleep(limits.RECORD_INTERVAL)
            self._wanted.clear()
            self._send_throughput()
            self.flush()

    def _send_throughput(self) -> None:
        tokens: Counter[int] = Counter()
        for _ in range(len(self._arrivals)):
            moment, count = self._arrivals.popleft()
            tokens[int(moment)] += count
        if tokens:
            with suppress(RedisError, ValueError):  # the live view says when Redis is away
                throughput.add(throughput.connect(self._redis_url), tokens)


_making = threading.Lock()


def writer() -> Writer:
    """Returns this process's one writer. Django must have been set up."""
    with _making:
        return _writer()


@cache
def _writer() -> Writer:
    from django.conf import settings

    from playground.telemetry.recording.store import save

    return Writer(settings.HOTLOOP.redis_url, save)
