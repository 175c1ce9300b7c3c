"""Defines the figures that the dashboard shows, and how each is aggregated over requests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from playground.telemetry.analysis import thresholds
from playground.telemetry.analysis.table import Column, Table
from playground.telemetry.analysis.units import Unit, show


def percentiles(values: Column, percents: Sequence[float]) -> list[float | None]:
    """Returns what `numpy.nanpercentile` would, with None where there is no value.

    It sorts, because numpy's SIMD sort is several times as fast as that function.
    """
    ordered = np.sort(values)
    count = int(np.searchsorted(ordered, ordered.dtype.type("nan")))
    if not count:
        return [None] * len(percents)
    found: list[float | None] = []
    for percentile in percents:
        index, beyond = divmod(percentile / 100 * (count - 1), 1)
        low, high = float(ordered[int(index)]), float(ordered[min(int(index) + 1, count - 1)])
        found.append(low + (high - low) * beyond)
    return found


@dataclass(frozen=True)
class Figure:
    column: str
    label: str
    unit: Unit
    better: int = 0  # 1 when more is better, and -1 when less is
    denominator: str = ""  # with this column, the figure is a ratio of sums, not a percentile
    percentile: int = 50
    least_change: float = 0  # a smaller change than this never counts

    def of(self, table: Table) -> float | None:
        if not self.denominator:
            return percentiles(table[self.column], [self.percentile])[0]
        above, below = table[self.column], table[self.denominator]
        known = ~np.isnan(above + below)
        total = below[known].sum(dtype=np.float64)
        return float(above[known].sum(dtype=np.float64) / total) if total else None

    @property
    def tail(self) -> "Figure":
        """Returns this figure at the percentile where the slowest 5% of requests begin."""
        percentile = 95 if self.better < 0 else 5
        return replace(self, percentile=percentile, label=f"{self.label}, for the slowest 5%,")

    def compare(self, before: Table, after: Table) -> "Comparison":
        return Comparison(self, self.of(before), self.of(after))


@dataclass(frozen=True)
class Comparison:
    figure: Figure
    was: float | None
    now: float | None

    @property
    def ratio(self) -> float:
        """Returns the later value over the earlier one, or 1 when either is unknown."""
        if self.was is None or self.now is None or self.was == self.now:
            return 1.0
        return self.now / self.was if self.was else np.inf

    @property
    def worsening(self) -> float:
        """Returns how many times worse the figure has become."""
        if self.figure.better < 0:
            return self.ratio
        return 1 / self.ratio if self.ratio else np.inf

    @property
    def is_worse(self) -> bool:
        gap = abs((self.now or 0) - (self.was or 0))
        judged = bool(self.figure.better) and gap >= self.figure.least_change
        return judged and self.worsening >= thresholds.SLOWER

    @property
    def is_better(self) -> bool:
        return Comparison(self.figure, self.now, self.was).is_worse

    def __str__(self) -> str:
        return f"from {show(self.was, self.figure.unit)} to {show(self.now, self.figure.unit)}"


SPEED = Figure("tokens_per_second", "Tokens/s with drafts", "number", 1)
PASSES = Figure("passes_per_second", "Passes/s", "number", 1)
CEILING = Figure("ceiling", "Passes/s at the ceiling", "number", 1)
TOKENS_PER_PASS = Figure("output_tokens", "Tokens per pass", "number", 1, denominator="passes")
SHARE = Figure("bandwidth_share", "Share of the ceiling", "share", 1)
FIRST_TOKEN = Figure("first_token_ms", "First token", "ms", -1, least_change=3)
QUEUE = Figure("queue_ms", "Queue time", "ms", -1, least_change=25)
PAUSED = Figure("paused_ms", "Time interrupted", "ms", -1, least_change=100)
TRANSIT = Figure("transit_ms", "Time in transit", "ms", -1, least_change=50)
CACHE_HITS = Figure(
    "cached_tokens", "Cache hits", "share", 1, denominator="prompt_tokens", least_change=0.05
)
ACCEPTANCE = Figure("accepted", "Suggestions accepted", "share", 1, denominator="requests")
DRAFTS_KEPT = Figure(
    "accepted_draft_tokens", "Drafted tokens kept", "share", denominator="drafted_tokens"
)
FAILURES = Figure("failed", "Failed", "share", -1, denominator="requests", least_change=0.01)
PROMPT = Figure("prompt_tokens", "Prompt tokens", "count")
UNCACHED = Figure("uncached_tokens", "Prompt tokens to read", "count")
OUTPUT = Figure("output_tokens", "Output tokens", "count")
CONTEXT = Figure("context", "Context", "count")
WIDTH = Figure("width", "Tokens checked in a pass", "number")
EXPERTS = Figure("experts_per_pass", "Experts read in a pass", "number")
RANKS = Figure("ranks", "Devices that share a request", "count")
WORK = Figure("work_ms", "Time on a worker", "ms", denominator="requests")
