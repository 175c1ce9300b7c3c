"""Sends a run's events. A step has the time since the last, and any reply in that time."""

from collections.abc import Callable, Iterable

from agent.budget import Ledger
from agent.events import Event, Phase, Step, Writing
from inference.events import Delta, Stats


class Journal:
    def __init__(self, emit: Callable[[Event], None], ledger: Ledger) -> None:
        self._emit = emit
        self._ledger = ledger
        self._last = 0.0
        self._stats: Stats | None = None

    def step(
        self,
        phase: Phase,
        summary: str,
        details: Iterable[str] = (),
        *,
        ok: bool = True,
        diff: str = "",
    ) -> None:
        began, self._last = self._last, self._ledger.seconds
        stats, self._stats = self._stats, None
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

    def write(self, subject: str, delta: Delta) -> None:
        calls = "".join(f"{call.name} " * bool(call.name) + call.arguments for call in delta.calls)
        text = delta.reasoning + delta.text + calls
        self._emit(Writing(self._ledger.attempts, subject, text, len(delta.token_ids)))

    def count(self, stats: Stats) -> None:
        """Keeps a reply's figures for the next step."""
        self._stats = stats
