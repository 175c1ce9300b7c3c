"""The charts page."""

from typing import Any

from django.http import HttpRequest, HttpResponse

from playground import limits
from playground.telemetry.analysis import figures
from playground.telemetry.analysis.table import Table
from playground.telemetry.analysis.units import show
from playground.telemetry.dashboard.page import page
from playground.telemetry.dashboard.plots import plots
from playground.telemetry.dashboard.selection import REQUEST_FILTERS, Selection, read_choice
from playground.telemetry.dashboard.summary import summary

GROUPINGS = ("kind", "model", "engine", "worker", "front", "owner")
COMPARED = (
    *(figures.SPEED, figures.PASSES, figures.TOKENS_PER_PASS, figures.SHARE),
    *(figures.FIRST_TOKEN, figures.QUEUE, figures.CACHE_HITS, figures.FAILURES),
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
    )


def _groups(table: Table, by: str, selection: Selection) -> list[dict[str, Any]]:
    rows = []
    for label in list(table.tally(by))[: limits.LISTED_GROUPS]:
        group = table.where(**{by: label})
        cells = [show(len(group), "count"), *(show(f.of(group), f.unit) for f in COMPARED)]
        rows.append({"label": label, "query": selection.query(**{by: label}), "cells": cells})
    return rows
