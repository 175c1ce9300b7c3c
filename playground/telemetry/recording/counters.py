"""Counts what each record adds to the totals. The keys are stored, so they may never change."""

from collections import Counter
from dataclasses import dataclass

from playground.telemetry.models import RequestRecord

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
RATES = (1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 25000)


@dataclass(frozen=True)
class Histogram:
    name: str
    meaning: str
    field: str
    scale: float
    bounds: tuple[float, ...]

    def key(self, part: str | float) -> str:
        """Returns the key in the totals for `part`, which is "sum", "count" or a bucket's bound."""
        return f"{self.name}/{part}"


HISTOGRAMS = (
    Histogram("queue_seconds", "From submission until a worker starts", "queue_ms", 1e-3, SECONDS),
    Histogram(
        "first_token_seconds",
        "From the worker's start until the first token",
        "first_token_ms",
        1e-3,
        SECONDS,
    ),
    Histogram("tokens_per_second", "A request's speed, with drafts", "tokens_per_second", 1, RATES),
    Histogram(
        "passes_per_second", "A request's passes over the weights", "passes_per_second", 1, RATES
    ),
)
TOKENS = {
    "output_tokens": "Tokens written",
    "prompt_tokens": "Tokens in prompts",
    "cached_tokens": "Tokens in prompts that were already in a KV cache",
}


def counted(record: RequestRecord) -> Counter[str]:
    counts = Counter({name: getattr(record, name) or 0 for name in TOKENS})
    counts[f"requests/{record.ending}"] = 1
    if record.error:
        counts[f"errors/{record.error}"] = 1
    for histogram in HISTOGRAMS:
        if (figure := getattr(record, histogram.field)) is not None:
            figure *= histogram.scale
            counts[histogram.key("sum")] = figure
            counts.update(histogram.key(bound) for bound in histogram.bounds if figure <= bound)
            counts[histogram.key("count")] = 1
    return counts
