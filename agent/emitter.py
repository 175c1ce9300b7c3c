"""Sends a run's events in order. Each step has the time and the reply's stats since the last."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from agent.budget import RunUsage
from agent.events import Event, Phase, Step, Writing
from inference.events import Delta, Stats


@dataclass(frozen=True)
class _ReservedStep:
    attempt: int
    later: list[Event] = field(default_factory=list)  # held back until the step is filled


class EventEmitter:
    def __init__(self, emit: Callable[[Event], None], usage: RunUsage) -> None:
        self._emit = emit
        self._usage = usage
        self._last = 0.0
        self._stats: Stats | None = None
        self._reserved: deque[_ReservedStep] = deque()

    def step(
        self,
        phase: Phase,
        summary: str,
        details: Iterable[str] = (),
        *,
        ok: bool = True,
        diff: str = "",
    ) -> None:
        stats, self._stats = self._stats, None
        step = Step(
            phase,
            summary,
            tuple(details),
            ok,
            self._usage.attempts,
            diff,
            tokens=stats.output_tokens if stats else 0,
            tokens_per_second=stats.tokens_per_second if stats else None,
            seconds=self._lap(),
            stats=stats,
        )
        self._send(step)

    def reserve_step(self) -> None:
        """Keeps the place of a step that is still under way, so that events stay in order."""
        self._reserved.append(_ReservedStep(self._usage.attempts))

    def fill_step(
        self, phase: Phase, summary: str, details: Iterable[str], *, ok: bool, last: bool
    ) -> None:
        """Sends the oldest reserved step, and unless `last` is set, the events queued behind it."""
        reserved, lines = self._reserved.popleft(), tuple(details)
        if last and (unused := self._usage.attempts - reserved.attempt):
            lines += (f"Replies that were written meanwhile, and not needed: {unused:,}.",)
        self._emit(Step(phase, summary, lines, ok, reserved.attempt, seconds=self._lap()))
        for event in () if last else reserved.later:
            self._emit(event)

    def drop_reserved(self) -> None:
        self._reserved.clear()

    def write(self, subject: str, delta: Delta) -> None:
        calls = "".join(f"{call.name} " * bool(call.name) + call.arguments for call in delta.calls)
        text = delta.reasoning + delta.text + calls
        self._send(Writing(self._usage.attempts, subject, text, len(delta.token_ids)))

    def count(self, stats: Stats) -> None:
        """Keeps a reply's stats, to be sent with the next step."""
        self._stats = stats

    def _send(self, event: Event) -> None:
        if self._reserved:
            self._reserved[-1].later.append(event)
        else:
            self._emit(event)

    def _lap(self) -> float:
        began, self._last = self._last, self._usage.seconds
        return round(self._last - began, 4)
