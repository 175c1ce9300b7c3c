"""The charts page, and a period's headline figures with what got slower in it."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from django.http import HttpRequest, HttpResponse

from playground import limits
from playground.telemetry import cluster
from playground.telemetry.analysis import figures, thresholds
from playground.telemetry.analysis.figures import (
    FAILURES,
    FIRST_TOKEN,
    PASSES,
    QUEUE,
    SHARE,
    SPEED,
    Comparison,
    percentiles,
)
from playground.telemetry.analysis.slowdowns import Slowdown, find_slowdowns
from playground.telemetry.analysis.table import Table
from playground.telemetry.analysis.units import is_over_ceiling, show
from playground.telemetry.dashboard.page import page
from playground.telemetry.dashboard.plots import plots
from playground.telemetry.dashboard.selection import (
    REQUEST_FILTERS,
    Requests,
    Selection,
    read_choice,
)

MIXED = {"model": "models", "dtype": "precisions of weights", "kv_dtype": "precisions of KV cache"}
GROUPINGS = (
    *("kind", "model", "engine", "dtype", "kv_dtype", "worker"),
    *("front", "client", "tool", "owner"),
)
COMPARED = (
    *(figures.SPEED, figures.TOKENS_PER_PASS, figures.PASSES, figures.CEILING, figures.SHARE),
    *(figures.FIRST_TOKEN, figures.QUEUE, figures.PROMPT, figures.CACHE_HITS, figures.FAILURES),
)


@dataclass(frozen=True)
class Tile:
    comparison: Comparison  # from the period before
    note: str


def summary(selection: Selection, requests: Requests) -> dict[str, Any]:
    """Returns the context of summary.html."""
    start, running = selection.start.timestamp(), {worker.id for worker in cluster.ready_workers()}
    findings = find_slowdowns(requests.both, requests.unfiltered, start, running)
    mixed = {noun: len(requests.current.tally(column)) for column, noun in MIXED.items()}
    return {
        "count": len(requests.current),
        "tiles": _tiles(requests.current, requests.previous),
        "mixed": [f"{count} {noun}" for noun, count in mixed.items() if count > 1],
        "over_ceiling": int(is_over_ceiling(requests.current[SHARE.column]).sum()),
        "findings": findings,
        "slowdowns": [(slow, _queries(slow, selection)) for slow in findings.slowdowns],
        "needed": 2 * thresholds.COMPARED_REQUESTS,
        "slower": thresholds.SLOWER,
    }


def _tiles(current: Table, previous: Table) -> list[Tile]:
    tiles = []
    for figure in (SPEED, PASSES, SHARE, FIRST_TOKEN, QUEUE):
        side = "over" if figure.better < 0 else "under"
        median, tail = percentiles(current[figure.column], [50, figure.tail.percentile])
        note = "" if tail is None else f"5% {side} {show(tail, figure.unit)}"
        tiles.append(Tile(Comparison(figure, figure.of(previous), median), note))
    failed = f"{current['failed'].sum():,.0f} of {len(current):,} requests"
    return [*tiles, Tile(FAILURES.compare(previous, current), failed if len(current) else "")]


def _queries(slow: Slowdown, selection: Selection) -> dict[str, str]:
    """Returns the query strings for the charts around a slowdown, and for its worst requests."""
    first, since, last = (
        datetime.fromtimestamp(moment, UTC) for moment in (slow.first, slow.since, slow.last)
    )
    own = {"kind": slow.kind, "model": slow.model, "front": "agent" if slow.by_agent else ""}
    filters = selection.filters | {name: text for name, text in own.items() if text}
    last += timedelta(seconds=1)
    around = Selection(max(first, since - 3 * (last - since)), last, "", filters)
    during = Selection(since, last, "", filters)
    return {"charts": around.query(), "requests": during.query(sort=slow.comparison.figure.column)}


def charts(request: HttpRequest) -> HttpResponse:
    selection = Selection.read(request.GET, REQUEST_FILTERS)
    by = read_choice(request.GET, "by", GROUPINGS)
    requests = selection.requests()
    return page(
        request,
        "charts",
        "Charts",
        **selection.request_form(requests),
        **summary(selection, requests),
        plots=plots(requests.current, selection.end.timestamp()),
        by=by,
        groupings={name: REQUEST_FILTERS[name] for name in GROUPINGS},
        compared=COMPARED,
        groups=_groups(requests.current, by, selection),
        unlisted=max(0, len(requests.current.tally(by)) - limits.LISTED_GROUPS),
    )


def _groups(table: Table, by: str, selection: Selection) -> list[dict[str, Any]]:
    rows = []
    for label in list(table.tally(by))[: limits.LISTED_GROUPS]:
        group = table.where(**{by: label})
        counts = (len(group), float(np.nansum(group["tool_calls"], dtype=np.float64)))
        cells = [show(n, "count") for n in counts] + [show(f.of(group), f.unit) for f in COMPARED]
        rows.append({"label": label, "query": selection.query(**{by: label}), "cells": cells})
    return rows
