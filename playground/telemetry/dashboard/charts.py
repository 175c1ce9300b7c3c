"""The charts page."""

from typing import Any

import numpy as np
from django.http import HttpRequest, HttpResponse

from playground import limits
from playground.telemetry.analysis import figures
from playground.telemetry.analysis.table import Table
from playground.telemetry.analysis.units import show
from playground.telemetry.dashboard.page import page
from playground.telemetry.dashboard.plots import plots
from playground.telemetry.dashboard.selection import REQUEST_FILTERS, Selection, read_choice
from playground.telemetry.dashboard.summary import summary

GROUPINGS = (
    *("kind", "model", "engine", "dtype", "kv_dtype", "worker"),
    *("front", "client", "tool", "owner"),
)
COMPARED = (
    *(figures.SPEED, figures.TOKENS_PER_PASS, figures.PASSES, figures.CEILING, figures.SHARE),
    *(figures.FIRST_TOKEN, figures.QUEUE, figures.PROMPT, figures.CACHE_HITS, figures.FAILURES),
)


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
