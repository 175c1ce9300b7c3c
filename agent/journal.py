"""Sends a run's events. Each step's time is that since the step before it."""

from collections.abc import Callable, Iterable

from agent.budget import Ledger
from agent.events import Event, Phase, Step, Writing
from inference.events import Delta, Stats


class Journal:
    def __init__(self, emit: Callable[[Event], None], ledger: Ledger) -> None:
        self._emit = emit
        self._ledger = ledger
        self._last = 0.0

    def step(
        self,
        phase: Phase,
        summary: str,
        details: Iterable[str] = (),
        *,
        ok: bool = True,
        diff: str = "",
        stats: Stats | None = None,
    ) -> None:
        began, self._last = self._last, self._ledger.seconds
        step = Step(
            phase,
            summary,
            tuple(details),
            ok,
            self._ledger.attempts,
            diff,
            tokens=stats.output_tokens if stats else 0,
            tokens_per_second=stats.tokens_per_second if stats else None,
            seconds=round(self._last - began, 4),
            stats=stats,
        )
        self._emit(step)

    def writer(self, place: str) -> Callable[[Delta], None]:
        def write(delta: Delta) -> None:
            self._emit(Writing(self._ledger.attempts, place, delta.text, len(delta.token_ids)))

        return write
