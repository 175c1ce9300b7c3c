"""Works out the points of each chart, for static/dashboard/plots.js to draw."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

import numpy as np

from playground import limits
from playground.telemetry.analysis import figures
from playground.telemetry.analysis.figures import Figure, percentiles
from playground.telemetry.analysis.table import Table
from playground.telemetry.analysis.units import Unit
from playground.telemetry.models import Ending

MINUTE, HOUR, DAY = 60, 3600, 86400
STEPS = (
    *(1, 2, 5, 10, 15, 30),
    *(MINUTE * n for n in (1, 2, 5, 10, 20, 30)),
    *(HOUR * n for n in (1, 2, 3, 6, 12)),
    *(DAY * 2**n for n in range(14)),
)
PERCENTILES = {
    50: ("Median", "main"),
    95: ("p95", "second"),
    99: ("p99", "faint"),
    5: ("p5, the slow end", "third"),
}
ENDING_TONES = dict(zip(Ending.values, ("good", "second", "faint", "third", "bad"), strict=True))
ERROR_TONES = ("bad", "main", "third", "second", "faint")
NAME_TONES = ("main", "second", "third", "good", "limit")


@dataclass(frozen=True)
class Series:
    label: str
    values: Sequence[float | None]
    tone: str = "main"  # a colour in the style sheet. `limit` is dashed


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    note: str
    unit: Unit
    x: Sequence[float]
    series: list[Series]
    axis: Literal["time", "tokens"] = "time"  # a time is in milliseconds since 1970
    step: float = 0  # between times
    bars: bool = False
    counts: Sequence[int] = field(default_factory=list)  # of the requests behind each point
    empty: str = "No data yet"

    @property
    def has_data(self) -> bool:
        values = (v for each in self.series if each.tone != "limit" for v in each.values)
        return any(values) if self.bars else any(value is not None for value in values)


class Timeline:
    """Splits requests into equal buckets of time, starting at the first request, and plots them."""

    def __init__(self, table: Table, end: float) -> None:
        start = min(table["ended"][0], end - MINUTE) if len(table) else end
        most = np.clip(len(table) / limits.BUCKET_REQUESTS, *limits.CHART_BUCKETS)
        self._step = next((step for step in STEPS if end - start <= step * most), STEPS[-1])
        edges = np.arange(start // self._step, end // self._step + 2) * self._step
        self._middles = ((edges[:-1] + self._step / 2) * 1000).tolist()
        self.buckets = [table.between(*pair) for pair in pairwise(edges)]

    def plot(self, name: str, title: str, note: str, unit: Unit, series: list[Series]) -> Plot:
        counts = [len(bucket) for bucket in self.buckets]
        return Plot(
            name,
            title,
            note,
            unit,
            self._middles,
            series,
            step=self._step * 1000,
            bars=unit == "count",
            counts=counts,
            empty="None in this period" if unit == "count" and any(counts) else "No data yet",
        )

    def percentile_plot(self, figure: Figure, note: str, percents: Sequence[int]) -> Plot:
        found = zip(*(percentiles(b[figure.column], percents) for b in self.buckets), strict=True)
        series = [
            Series(PERCENTILES[p][0], ys, PERCENTILES[p][1])
            for p, ys in zip(percents, found, strict=True)
        ]
        return self.plot(figure.column, figure.label, note, figure.unit, series)

    def line(self, figure: Figure, tone: str = "main") -> Series:
        return Series(figure.label, [figure.of(bucket) for bucket in self.buckets], tone)

    def stacks(self, column: str, stacked: Iterable[tuple[str, str, str]]) -> list[Series]:
        """Returns a series of counts for each (text, label, tone) whose text occurs in `column`."""
        tallies = [bucket.tally(column) for bucket in self.buckets]
        every = (
            Series(label, [t.get(key, 0) for t in tallies], tone) for key, label, tone in stacked
        )
        return [series for series in every if any(series.values)]

    def commonest(self, column: str) -> list[Series]:
        """Returns a series of counts for each of the commonest texts, and one for the rest."""
        tallies = [Counter(bucket.tally(column)) for bucket in self.buckets]
        overall: Counter[str] = Counter()
        for tally in tallies:
            overall.update(tally)
        named = [
            Series(text, [tally.pop(text, 0) for tally in tallies], tone)
            for (text, _), tone in zip(overall.most_common(), NAME_TONES, strict=False)
        ]
        others = Series("Others", [tally.total() for tally in tallies], "faint")
        return [*named, others] if any(others.values) else named


def plots(table: Table, end: float) -> list[Plot]:
    time = Timeline(table, end)
    share = time.percentile_plot(
        figures.SHARE, "Bytes read, over what the device can read", (50, 5)
    )
    share.series.append(Series("Ceiling", [1] * len(share.x), "limit"))
    gain, hits = figures.TOKENS_PER_PASS, figures.CACHE_HITS
    accepted = [time.line(figures.ACCEPTANCE), time.line(figures.DRAFTS_KEPT, "second")]
    endings = time.stacks("ending", ((e, label, ENDING_TONES[e]) for e, label in Ending.choices))
    codes = enumerate(table.tally("error"))
    errors = time.stacks("error", ((c, c, ERROR_TONES[n % len(ERROR_TONES)]) for n, c in codes))
    note = "In each layer of a mixture. Drafted tokens bring their own"
    has_experts = not np.isnan(table[figures.EXPERTS.column]).all()
    experts = [time.percentile_plot(figures.EXPERTS, note, (50, 95))] if has_experts else []
    clients, tools = time.commonest("client"), time.commonest("tool")
    return [
        time.percentile_plot(
            figures.SPEED, "What a user sees: passes/s times tokens per pass", (50, 95, 99, 5)
        ),
        time.percentile_plot(
            figures.PASSES, "The engine's own pace, which drafts don't raise", (50, 5)
        ),
        time.plot(
            "tokens_per_pass",
            gain.label,
            "What drafts and forced text gained",
            "number",
            [time.line(gain)],
        ),
        time.percentile_plot(figures.FIRST_TOKEN, "From the worker's start", (50, 95, 99)),
        time.percentile_plot(figures.QUEUE, "From submission until a worker starts", (50, 95, 99)),
        time.plot(
            "cache", hits.label, "Prompt tokens found in a KV cache", "share", [time.line(hits)]
        ),
        share,
        *_against_context(table),
        time.plot(
            "acceptance", "Acceptance", "Of rated suggestions, and of drafts", "share", accepted
        ),
        time.plot("requests", "Requests", "By how they ended", "count", endings),
        time.plot("errors", "Errors", "By code", "count", errors),
        time.plot("clients", "Clients", "Requests, by their User-Agent", "count", clients),
        time.plot("tools", "Tool calls", "Replies, by the first tool called", "count", tools),
        *experts,
    ]


def _against_context(table: Table) -> list[Plot]:
    """Plots speed against context, in classes half an octave wide, each at its median context."""
    classes = (2 * np.log2(np.fmax(table["context"], 1))).astype(np.uint8)
    classes[np.isnan(table["tokens_per_second"])] = 0
    ordered = table.take(np.argsort(classes, kind="stable"))
    edges = pairwise(np.cumsum(np.bincount(classes)))
    groups = [ordered.take(slice(start, end)) for start, end in edges if end > start]
    x = [figures.CONTEXT.of(group) or 0 for group in groups]

    def plot(name: str, title: str, *lines: tuple[Figure, str, str]) -> Plot:
        series = [Series(label, [f.of(g) for g in groups], tone) for f, label, tone in lines]
        note = "By tokens of context, halfway through the reply"
        return Plot(name, title, note, "number", x, series, "tokens", counts=list(map(len, groups)))

    return [
        plot(
            "passes_by_context",
            "Passes/s against context",
            (figures.PASSES, "Median", "main"),
            (figures.CEILING, "Ceiling", "limit"),
        ),
        plot(
            "speed_by_context",
            "Tokens/s against context",
            (figures.SPEED, "Median, with drafts", "main"),
        ),
    ]
