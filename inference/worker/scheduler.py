"""Shares the engine between requests, so that no request can hold up the others.

A completion goes first, and runs undisturbed for a moment. After that moment it can be paused for
another completion, and once it has run for a whole time slice it counts as long work. Long work
yields to every completion, and its owners take turns, a time slice each.
"""

import logging
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from redis import RedisError

from inference import limits
from inference.errors import InferenceError
from inference.worker.broker import Claim
from inference.worker.startup import Runtime
from inference.worker.task import Task

log = logging.getLogger(__name__)


def serve(runtime: Runtime, claim: Claim) -> None:
    """Serves the request, and all others that the worker claims meanwhile.

    Each request ends in an event, or is requeued. This raises only if Redis or the GPU is gone.
    """
    _Scheduler(runtime, claim).run()


class StarvationCredit:
    """Keeps a stream of keystrokes from starving long work.

    Waiting earns a share of its time, and running spends it. Once the longest pause has been
    earned, the work is protected until it has spent all of it.
    """

    def __init__(self) -> None:
        self._earned = 0.0
        self.protected = False

    def waited(self, seconds: float) -> None:
        self._earned += seconds * limits.PROTECTED_SHARE
        self.protected |= self._earned >= limits.MAX_PAUSE * limits.PROTECTED_SHARE

    def advanced(self, seconds: float) -> None:
        self._earned = max(self._earned - seconds, 0)
        self.protected &= self._earned > 0


@dataclass
class _SliceUsage:
    """The seconds that a request has used of its time slice."""

    advanced: float = 0
    recomputed: float = 0  # before it advanced, since another request had taken its cache

    def add(self, seconds: float, recomputes: bool) -> None:
        if not recomputes:
            self.advanced += seconds
        elif not self.advanced:
            self.recomputed += seconds

    def is_over(self, time_slice: float) -> bool:
        return self.advanced >= max(time_slice, limits.WORK_PER_RECOMPUTE * self.recomputed)


@dataclass(eq=False)
class _Entry:
    task: Task
    usage: _SliceUsage = field(default_factory=_SliceUsage)
    undisturbed: float = 0  # seconds for which it has advanced since it was last paused

    @property
    def flow(self) -> tuple[str, bool]:
        """The owner and the kind. A flow's requests are served in order, and flows take turns."""
        return self.task.claim.owner, self.task.claim.urgent


class _Scheduler:
    def __init__(self, runtime: Runtime, first: Claim) -> None:
        self._runtime, self._broker = runtime, first.broker
        device = runtime.weights.device.type
        self._quantum, self._time_slice = limits.QUANTUM[device], limits.TIME_SLICE[device]
        self._completions: list[_Entry] = []  # the second has interrupted the first
        self._long: list[_Entry] = []  # the first has the turn
        self._running: _Entry | None = None
        self._credit = StarvationCredit()
        self._looked = time.monotonic()  # for cancels among the paused requests
        self._admit(first)

    def run(self) -> None:
        try:
            while entry := self._next():
                self._serve(entry)
        except RedisError:
            for entry in self._entries:
                log.warning("Request %s was dropped, because Redis went away.", entry.task.claim.id)
            raise
        except InferenceError:  # the request that broke the GPU has been requeued with the blame
            for entry in self._entries:
                entry.task.claim.requeue()
            raise
        finally:
            for entry in self._entries:
                self._broker.release(entry.task.claim)

    @property
    def _entries(self) -> list[_Entry]:
        return [*self._completions, *self._long]

    @property
    def _is_protected(self) -> bool:
        return self._credit.protected and bool(self._long) and self._long[0].task.is_ready

    def _next(self) -> _Entry | None:
        if self._completions and not self._is_protected:
            return self._completions[-1]
        return self._long[0] if self._long else None

    def _admit(self, claim: Claim | None) -> None:
        if claim:
            entries = self._completions if claim.urgent else self._long
            entries.append(_Entry(Task(self._runtime, claim)))

    def _serve(self, entry: _Entry) -> None:
        """Lets a request work until it ends, or until another is to go on."""
        task, began = entry.task, time.perf_counter()
        is_completion = entry in self._completions
        self._switch_to(entry)
        if not (task.over or self._should_yield(entry)):
            others = (other.task.generation for other in self._entries if other is not entry)
            with self._runtime.caches.reserve([other.cache for other in others if other]):
                task.advance(partial(self._after_step, entry))
        if task.over:
            self._end(entry)
        if is_completion and self._long:
            self._credit.waited(time.perf_counter() - began)

    def _switch_to(self, entry: _Entry) -> None:
        if entry is self._running:
            return
        if self._running:
            self._running.task.clock.pause()
            self._running.task.streamer.send_held()
        self._running, entry.undisturbed = entry, 0
        self._broker.note_running(entry.task.claim)
        if entry.task.clock.resume():
            entry.task.streamer.send()  # which brings back word of a cancel or a keystroke

    def _after_step(self, entry: _Entry, seconds: float, recomputes: bool) -> bool:
        entry.usage.add(seconds, recomputes)
        entry.undisturbed += 0 if recomputes else seconds
        if entry in self._long:
            (self._credit.waited if recomputes else self._credit.advanced)(seconds)
        return entry.task.over or self._should_yield(entry)

    def _should_yield(self, entry: _Entry) -> bool:
        """Claims any request that should preempt this one, and returns whether another is next."""
        self._end_cancelled()
        if entry.usage.is_over(self._time_slice):
            self._end_time_slice(entry)
        streamer = entry.task.streamer
        if streamer.should_preempt and self._may_preempt(entry):
            streamer.should_preempt = False
            held = Counter(owner for owner, urgent in (e.flow for e in self._long) if urgent)
            full = [owner for owner, count in held.items() if count >= limits.LONG_COMPLETIONS]
            self._admit(self._broker.take(urgent=True, not_of=full))
        return self._next() is not entry

    def _may_preempt(self, entry: _Entry) -> bool:
        """Allows only a few paused completions, since more would take each other's caches."""
        if self._broker.draining.is_set() or self._is_protected:
            return False
        if entry in self._long:
            return not self._completions
        has_room = len(self._completions) == 1 and len(self._runtime.caches) > 1
        return has_room and entry.undisturbed >= self._quantum

    def _end_time_slice(self, entry: _Entry) -> None:
        entry.usage = _SliceUsage()
        if entry in self._completions:
            self._completions.remove(entry)
            self._long.append(entry)
        owners = [owner for owner, urgent in (e.flow for e in self._long) if not urgent]
        if len(owners) < limits.SHARING_OWNERS and not self._broker.draining.is_set():
            self._admit(self._broker.take(urgent=False, not_of=owners))
        self._send_back(entry)

    def _send_back(self, entry: _Entry) -> None:
        """Moves the request's flow behind the other flows."""
        self._long.sort(key=lambda other: other.flow == entry.flow)

    def _end_cancelled(self) -> None:
        """Ends the paused requests that were cancelled, without waiting for their turns."""
        if time.monotonic() - self._looked < limits.IDLE_WAIT:
            return
        self._looked = time.monotonic()
        for entry in self._entries:
            if entry is not self._running:
                entry.task.streamer.send()
                if entry.task.over:
                    self._end(entry)

    def _end(self, entry: _Entry) -> None:
        entry.task.clock.resume()
        entry.task.end()
        if self._long[:1] == [entry]:
            self._send_back(entry)
        (self._long if entry in self._long else self._completions).remove(entry)
        self._broker.release(entry.task.claim)
        if entry is self._running:
            self._running = None
