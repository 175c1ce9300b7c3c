"""The agent's pages: all its runs, and one run's waterfall."""

from http import HTTPStatus
from uuid import UUID

from django.db.models import Count
from django.http import HttpRequest, HttpResponse

from playground.telemetry.analysis.runs import summarise
from playground.telemetry.dashboard.page import PageError, page
from playground.telemetry.dashboard.paging import one_page
from playground.telemetry.dashboard.selection import RUN_FILTERS, Selection, read_choice
from playground.telemetry.dashboard.waterfall import parts_of_run, rows_of_run, split
from playground.telemetry.models import RequestRecord, RunRecord

ORDERS = {"ended": "Latest", "elapsed_ms": "Longest", "attempts": "Most tries"}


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
        runs=[(run, parts_of_run(run)) for run in listed],
    )


def run_page(request: HttpRequest, run_id: UUID) -> HttpResponse:
    run = RunRecord.objects.filter(run_id=run_id).first()
    if run is None:
        problem = f"No run {run_id.hex} is recorded. It may not have ended yet."
        raise PageError(problem, HTTPStatus.NOT_FOUND)
    return page(
        request,
        "run",
        f"Run {run_id.hex[:8]}",
        run=run,
        parts=parts_of_run(run),
        rows=rows_of_run(run),
        ticks=[run.elapsed_ms * quarter / 4 for quarter in range(5)],
        records=RequestRecord.objects.filter(run_id=run_id).order_by("ended"),
    )
