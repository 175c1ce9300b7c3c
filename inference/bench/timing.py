"""Times jobs on an engine by the host's clock, so that no engine reports on itself."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from inference.device import device_name
from inference.engines.cache import KVCache
from inference.engines.drafting.table import DraftTable
from inference.engines.meter import Meter
from inference.engines.protocol import Engine, Job
from inference.engines.reference.model import Model
from inference.events import Stats

Row = dict[str, Any]


@dataclass(frozen=True)
class Subject:
    """The model under test."""

    name: str
    model: Model
    seeded: bool
    read_ceiling: float
    draft_table: DraftTable | None = None

    def meter(self) -> Meter:
        return Meter(self.model.weights, self.read_ceiling)

    def time(self, engine: Engine, job: Job, cache: KVCache, total: Meter | None = None) -> Stats:
        meter = self.meter()
        cached_tokens, output_tokens, first_token_ms = cache.reusable(job.prompt), 0, None
        accepted = rejected = 0
        began = last = time.perf_counter()
        for step in engine.generate(job, cache):
            now = time.perf_counter()
            meter.add(replace(step, seconds=now - last))
            if step.tokens:
                drafted = step.positions - len(job.prompt) - output_tokens
                accepted += len(step.tokens) - 1
                rejected += drafted - (len(step.tokens) - 1)
            last, output_tokens = now, output_tokens + len(step.tokens)
            if step.tokens and first_token_ms is None:
                first_token_ms = (now - began) * 1e3
        if total:
            total.include(meter)
        return Stats(
            queue_ms=0,
            first_token_ms=first_token_ms,
            tokens_per_second=meter.tokens_per_second,
            passes=meter.passes,
            bandwidth_share=meter.bandwidth_share,
            prompt_tokens=len(job.prompt),
            cached_tokens=cached_tokens,
            output_tokens=output_tokens,
            engine=engine.name,
            device=device_name(self.model.weights.device),
            model=self.name,
            dtype=self.model.weights.precision.name,
            accepted_draft_tokens=accepted,
            rejected_draft_tokens=rejected,
            decode_ms=meter.timed_seconds * 1e3 or None,
        )

    def row(self, workload: str, stats: Stats, **more: object) -> Row:
        weights = "seeded random" if self.seeded else "real"
        about = {"workload": workload, "weights": weights, "read_ceiling": self.read_ceiling}
        return asdict(stats) | about | more


def median_run(runs: Sequence[Stats]) -> Stats:
    """The run of median speed, with the median time to its first token."""
    middle = sorted(runs, key=lambda stats: stats.tokens_per_second or 0)[len(runs) // 2]
    return replace(middle, first_token_ms=statistics.median(s.first_token_ms or 0 for s in runs))
