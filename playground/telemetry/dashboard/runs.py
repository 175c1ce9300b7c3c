"""The agent's pages: all its runs, one conversation's turns, and one run's waterfall."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any
from uuid import UUID

from django.db.models import Count
from django.http import HttpRequest, HttpResponse

from playground.telemetry.analysis.runs import summarise
from playground.telemetry.dashboard.page import not_recorded, one_page, page
from playground.telemetry.dashboard.selection import RUN_FILTERS, Selection, read_choice
from playground.telemetry.dashboard.waterfall import parts_of_run, rows_of_run, split
from playground.telemetry.models import RequestRecord, RunRecord

ORDERS = {"ended": "Latest", "elapsed_ms": "Longest", "attempts": "Most replies"}


def run_list(request: HttpRequest) -> HttpResponse:
    selection = Selection.read(request.GET, RUN_FILTERS)
    sort = read_choice(request.GET, "sort", ORDERS)
    period = Selection(selection.start, selection.end).narrow(RunRecord.objects)
    choices = {
        name: period.values_list(name, flat=True).alias(n=Count("*")).order_by("-n")
        for name in RUN_FILTERS
    }
    runs = selection.narrow(RunRecord.objects)
    listed = one_page(request, runs.defer("spans").order_by(f"-{sort}"))
    now, was = summarise(runs), summarise(selection.previous.narrow(RunRecord.objects))
    return page(
        request,
        "runs",
        "Agent",
        **selection.form(RUN_FILTERS, choices),
        now=now,
        was=was,
        parts=split(now.elapsed_mean, now.part_means),
        earlier_parts=split(was.elapsed_mean, was.part_means),
        sort=sort,
        orders=ORDERS,
        listed=listed,
        runs=_rows(listed),
    )


def conversation_page(request: HttpRequest, conversation: UUID) -> HttpResponse:
    turns = RunRecord.objects.filter(conversation=conversation).defer("spans").order_by("ended")
    listed = one_page(request, turns)
    if not (count := listed.paginator.count):
        raise not_recorded("conversation", conversation.hex)
    totals = summarise(turns.order_by())
    times = {part: ms * count for part, ms in totals.part_means.items()}
    return page(
        request,
        "conversation",
        f"Conversation {conversation.hex[:8]}",
        elapsed_ms=totals.elapsed_mean * count,
        tool_calls=totals.tool_calls,
        parts=split(totals.elapsed_mean * count, times),
        listed=listed,
        runs=_rows(listed),
    )


def run_page(request: HttpRequest, run_id: UUID) -> HttpResponse:
    run = RunRecord.objects.filter(run_id=run_id).first()
    if run is None:
        raise not_recorded("run", run_id.hex)
    [row] = _rows([run])
    return page(
        request,
        "run",
        f"Run {run_id.hex[:8]}",
        **row,
        rows=rows_of_run(run),
        ticks=[run.elapsed_ms * quarter / 4 for quarter in range(5)],
        records=RequestRecord.objects.filter(run_id=run_id).order_by("ended"),
    )


def _rows(listed: Iterable[RunRecord]) -> list[dict[str, Any]]:
    """Returns each run with the parts of its time, and its place among its conversation's turns."""
    runs = list(listed)
    related = RunRecord.objects.filter(conversation__in={run.conversation for run in runs})
    turns = defaultdict(list)
    for conversation, key in related.order_by("ended").values_list("conversation", "id"):
        turns[conversation].append(key)
    places = {key: (n, len(keys)) for keys in turns.values() for n, key in enumerate(keys, 1)}
    return [
        {"run": run, "parts": parts_of_run(run), "turn": places.get(run.id, (1, 1))} for run in runs
    ]
