"""Turns observations into rows, and deletes old ones. A batch and its totals commit together."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import get_args

from django.db import Error, connection, transaction

from agent.models.openai_replies import ENGINE as OUTSIDE
from inference.events import Done, Failed
from playground import limits
from playground.accounts.access import client_name
from playground.telemetry.models import Block, Ending, RequestRecord, RunRecord, Totals
from playground.telemetry.recording.observations import (
    Feedback,
    Observation,
    ObservedRequest,
    ObservedRun,
    Part,
)

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
RATES = (1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 25000)
COLUMNS = frozenset(field.name for field in RequestRecord._meta.fields)  # noqa: SLF001
IDS_IN_A_QUERY = 500
TOOL_NAME = re.compile(r"[!-~]{1,128}")  # an outside model may call anything
UNKNOWN_OUTSIDE = (
    *("queue_ms", "paused_ms", "passes", "ranks", "cached_tokens"),
    *("accepted_draft_tokens", "rejected_draft_tokens"),
)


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
    """Counts what a record adds to the totals. The keys are stored, so they may never change."""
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


def save(batch: Sequence[Observation]) -> None:
    try:
        with transaction.atomic():
            totals = Totals.lock()
            counts = Counter(totals.counts)
            for record in _add_requests([o for o in batch if isinstance(o, ObservedRequest)]):
                counts.update(counted(record))
            for observation in batch:
                if isinstance(observation, Feedback):
                    _rate(observation)
                elif isinstance(observation, ObservedRun) and _add_run(observation):
                    counts[f"runs/{observation.status}"] += 1
            Totals.objects.update(counts=counts)
    except Error:
        connection.close()  # the next try gets a new one
        raise


def delete_some(before: datetime) -> bool:
    """Deletes one batch of the records that ended before `before`. Returns whether it found any."""
    # A batch is small, so that other writers never wait long.
    requests, runs = (
        list(model.objects.filter(ended__lt=before).values_list("id", flat=True)[:IDS_IN_A_QUERY])
        for model in (RequestRecord, RunRecord)
    )
    if not (requests or runs):
        return False
    with transaction.atomic():
        Totals.lock()
        RequestRecord.objects.filter(id__in=requests).delete()
        Block.objects.filter(number__in={key // limits.BLOCK_RECORDS for key in requests}).delete()
        RunRecord.objects.filter(id__in=runs).delete()
    return True


def _add_requests(requests: Sequence[ObservedRequest]) -> Iterable[RequestRecord]:
    for start in range(0, len(requests), IDS_IN_A_QUERY):
        new = {seen.id: seen for seen in reversed(requests[start : start + IDS_IN_A_QUERY])}
        stored = RequestRecord.objects.filter(request_id__in=new)
        for request_id in stored.values_list("request_id", flat=True):
            del new[request_id]
        yield from RequestRecord.objects.bulk_create(map(_record, reversed(new.values())))


def _record(seen: ObservedRequest) -> RequestRecord:
    figures = {"ending": Ending.LEFT, "output_tokens": seen.tokens, **seen.setup}
    if isinstance(seen.last, Done):
        figures |= {key: value for key, value in asdict(seen.last.stats).items() if key in COLUMNS}
        if not seen.last.stats.engine:  # it was cancelled in the queue, so these are no data
            figures |= {"prompt_tokens": None, "cached_tokens": None, "ranks": None}
        if seen.last.stats.engine == OUTSIDE:
            figures |= dict.fromkeys(UNKNOWN_OUTSIDE)
            figures["prompt_tokens"] = seen.last.stats.prompt_tokens or None
        if not (seen.left and seen.last.finish_reason == "cancelled"):
            reason = seen.last.finish_reason
            figures["ending"] = Ending.STOP if reason == "tool_calls" else reason
        if seen.kind == "count":  # the model read nothing, so it must not count as a cache miss
            figures |= {"prompt_tokens": None, "cached_tokens": None, "ending": Ending.STOP}
    elif isinstance(seen.last, Failed):
        figures |= {"ending": Ending.ERROR, "error": seen.last.code}
    if seen.tools is not None:
        name = TOOL_NAME.match(next(iter(seen.tools.values()), ""))
        figures |= {"tool_calls": len(seen.tools), "tool": name[0] if name else ""}
    return RequestRecord(
        request_id=seen.id,
        ended=seen.ended,
        elapsed_ms=seen.elapsed_ms,
        front=seen.front,
        kind=seen.kind,
        client=client_name(seen.user_agent),
        owner=seen.owner,
        run_id=seen.run_id,
        worker=seen.last.worker if seen.last else "",
        accepted=seen.accepted,
        **figures,
    )


def _rate(feedback: Feedback) -> None:
    rated = RequestRecord.objects.filter(request_id=feedback.request_id, owner=feedback.owner)
    if record_id := rated.values_list("id", flat=True).first():
        rated.update(accepted=feedback.accepted)
        Block.objects.filter(number=record_id // limits.BLOCK_RECORDS).delete()


def _add_run(run: ObservedRun) -> bool:
    parts = {
        f"{part}_ms": sum(span.ms for span in run.spans if span.part == part)
        for part in get_args(Part)
    }
    known = {"conversation": run.conversation or run.run_id}
    _, is_new = RunRecord.objects.get_or_create(asdict(run) | parts | known, run_id=run.run_id)
    return bool(is_new)
