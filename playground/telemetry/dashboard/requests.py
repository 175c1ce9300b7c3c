"""The list of requests, its search by id, and each request's own page."""

import re
from datetime import timedelta
from typing import Any

import numpy as np
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from playground import limits
from playground.telemetry.analysis import blocks, figures
from playground.telemetry.analysis.slowdowns import explain
from playground.telemetry.dashboard.page import not_recorded, one_page, page
from playground.telemetry.dashboard.selection import REQUEST_FILTERS, Selection, read_choice
from playground.telemetry.dashboard.waterfall import parts_of_request
from playground.telemetry.models import RequestRecord, RunRecord

# Each order's title, and the sign that puts its first request lowest.
ORDERS = {
    "ended": ("Latest", -1),
    "tokens_per_second": ("Lowest tokens/s", 1),
    "first_token_ms": ("Slowest first token", -1),
    "queue_ms": ("Longest queue", -1),
    "paused_ms": ("Longest interrupted", -1),
    "transit_ms": ("Longest in transit", -1),
}
COMPARED = (
    *(figures.SPEED, figures.PASSES, figures.TOKENS_PER_PASS, figures.SHARE, figures.CEILING),
    *(figures.FIRST_TOKEN, figures.QUEUE, figures.PAUSED, figures.TRANSIT),
    *(figures.PROMPT, figures.CACHE_HITS, figures.OUTPUT, figures.DRAFTS_KEPT),
)
JUDGED = (figures.SPEED, figures.FIRST_TOKEN)
TICK = 1e-5  # seconds: stored times are no finer
# Every id that a client gets has one of these in it, after a prefix such as chatcmpl- or msg_.
OWN_ID = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def request_list(request: HttpRequest) -> HttpResponse:
    if wanted := request.GET.get("id", "").strip():
        return _page_of(wanted)
    selection = Selection.read(request.GET, REQUEST_FILTERS)
    sort = read_choice(request.GET, "sort", ORDERS)
    requests = selection.requests()
    table = requests.current
    listed = one_page(request, range(len(table)))
    rows = np.argsort(ORDERS[sort][1] * table[sort])[listed.object_list]
    ids = table["id"][rows].tolist()
    records = RequestRecord.objects.in_bulk(ids)
    return page(
        request,
        "requests",
        "Requests",
        **selection.request_form(requests),
        sort=sort,
        orders={name: title for name, (title, _) in ORDERS.items()},
        listed=listed,
        records=[records[key] for key in ids if key in records],
    )


def request_page(request: HttpRequest, request_id: str) -> HttpResponse:
    record = RequestRecord.objects.filter(request_id=request_id).first()
    if record is None:
        raise not_recorded("request", request_id)
    ended = record.ended.timestamp()
    recent = blocks.load(ended - limits.PEER_AGE.total_seconds(), ended + TICK)
    is_own = recent["id"] == record.id
    own = recent.take(is_own)
    peers = recent.take(~is_own).where(kind=record.kind, front=record.front, model=record.model)
    peers = peers.take(slice(-limits.PEERS, None))
    if len(peers) < limits.FEWEST_PEERS:
        peers = peers.take(slice(0))
    comparisons = [figure.compare(peers, own) for figure in COMPARED]
    return page(
        request,
        "request",
        f"Request {record.request_id[:8]}",
        record=record,
        parts=parts_of_request(record),
        peers=len(peers),
        peers_share=figures.SHARE.of(peers),
        comparisons=comparisons,
        slowdowns=[
            (comparison, explain(comparison.figure, peers, own, recent))
            for comparison in comparisons
            if comparison.figure in JUDGED and comparison.is_worse
        ],
        choices=_replies_to(request_id.partition("-")[0]),
        has_run=RunRecord.objects.filter(run_id=record.run_id).exists(),
        **_waited_for(record),
    )


def _waited_for(record: RequestRecord) -> dict[str, Any]:
    """Returns the longest requests that the record's worker finished while the record was open."""
    waited_ms = (record.queue_ms or 0) + (record.paused_ms or 0)
    if waited_ms < figures.QUEUE.least_change:
        return {}
    submitted = record.ended - timedelta(milliseconds=record.elapsed_ms)
    others = RequestRecord.objects.filter(ended__gt=submitted, ended__lt=record.ended)
    others = others.filter(worker=record.worker) if record.worker else others.exclude(worker="")
    longest = others.order_by("-output_tokens")[: limits.LIVE_ROWS]
    return {"waited_ms": waited_ms, "ahead": others.count(), "records": longest}


def _page_of(wanted: str) -> HttpResponse:
    """Redirects to the page of whatever has this id."""
    if RequestRecord.objects.filter(request_id=wanted).exists():
        return redirect("dashboard:request", wanted)
    if found := OWN_ID.search(wanted):
        own_id = found[0].lower().replace("-", "")
        if record := _replies_to(own_id).first():
            return redirect("dashboard:request", record.request_id)
        for field, name in (("run_id", "run"), ("conversation", "conversation")):
            if key := RunRecord.objects.filter(**{field: own_id}).values_list(field).first():
                return redirect(f"dashboard:{name}", *key)
    raise not_recorded("request, run or conversation", wanted)


def _replies_to(exchange_id: str) -> QuerySet:
    """Returns the records of one HTTP request, which has one for each choice that it asked for."""
    ids = [exchange_id, *(f"{exchange_id}-{number}" for number in range(1, limits.CHOICES))]
    return RequestRecord.objects.filter(request_id__in=ids).order_by("ended")
