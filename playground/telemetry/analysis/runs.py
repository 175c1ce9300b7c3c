"""Summarises the agent's runs: how many succeeded, and where their time went."""

from dataclasses import dataclass
from typing import get_args

import numpy as np
from django.db.models import Count, QuerySet, Sum

from playground.telemetry.analysis.figures import percentiles
from playground.telemetry.recording.observations import Part

SOLVED = "passed"
# There was nothing to solve, no way to tell, or no chance to finish.
UNJUDGED = (
    *("already_passing", "answered", "no_tests"),
    *("unverified", "missing_dependency", "cancelled"),
)
PARTS = get_args(Part)


@dataclass(frozen=True)
class RunSummary:
    statuses: dict[str, int]
    judged: int
    solved: int
    attempts: float | None  # this and the next two are medians over the solved runs
    tokens: float | None
    elapsed_ms: float | None
    spent_tokens: int  # in all the judged runs
    conversations: int
    tool_calls: int
    elapsed_mean: float  # this and the next are milliseconds, over all the runs
    part_means: dict[str, float]

    @property
    def success_rate(self) -> float | None:
        return self.solved / self.judged if self.judged else None

    @property
    def spent_per_solved(self) -> float | None:
        return self.spent_tokens / self.solved if self.solved else None


def summarise(runs: QuerySet) -> RunSummary:
    times = {name: Sum(f"{name}_ms") for name in (*PARTS, "elapsed")}
    groups = list(runs.values("status").annotate(n=Count("*"), sent=Sum("output_tokens"), **times))
    count = sum(group["n"] for group in groups) or 1
    means = {name: sum(group[name] for group in groups) / count for name in times}
    judged = [group for group in groups if group["status"] not in UNJUDGED]
    solved = runs.filter(status=SOLVED).values_list("attempts", "output_tokens", "elapsed_ms")
    totals = runs.aggregate(
        conversations=Count("conversation", distinct=True), tool_calls=Sum("tool_calls", default=0)
    )
    columns = np.array(list(solved), float).reshape(-1, 3).T
    attempts, tokens, elapsed_ms = (percentiles(column, [50])[0] for column in columns)
    return RunSummary(
        statuses={g["status"]: g["n"] for g in sorted(groups, key=lambda group: -group["n"])},
        judged=sum(group["n"] for group in judged),
        solved=columns.shape[1],
        attempts=attempts,
        tokens=tokens,
        elapsed_ms=elapsed_ms,
        spent_tokens=sum(group["sent"] for group in judged),
        elapsed_mean=means.pop("elapsed"),
        part_means=means,
        **totals,
    )
