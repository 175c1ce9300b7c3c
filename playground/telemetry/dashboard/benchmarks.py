"""The benchmarks page: the button, and each result beside the earlier ones."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from playground import limits
from playground.telemetry import benchmark, cluster
from playground.telemetry.analysis import thresholds
from playground.telemetry.benchmark import WORKLOADS
from playground.telemetry.dashboard.page import page
from playground.telemetry.models import Benchmark

# Each column's workload, figure, title and unit. In milliseconds, less is better.
COLUMNS = (
    ("short", "tokens_per_second", "Tokens/s", "number"),
    ("short", "bandwidth_share", "Of ceiling", "share"),
    ("long", "tokens_per_second", "Tokens/s", "number"),
    ("long", "first_token_ms", "First token", "ms"),
    ("edit", "tokens_per_second", "Tokens/s", "number"),
    ("edit", "tokens_per_pass", "Per pass", "number"),
)


def benchmarks(request: HttpRequest) -> HttpResponse:
    if request.method == "POST":
        try:
            benchmark.start(request.POST.get("worker", ""))
        except benchmark.BenchmarkError as error:
            messages.error(request, str(error))
        return redirect("dashboard:benchmarks")
    benchmark.end_abandoned()
    listed = list(Benchmark.objects.order_by("-id")[: limits.LISTED_BENCHMARKS])
    running = {each.worker for each in listed if not each.finished}
    return page(
        request,
        "benchmarks",
        "Benchmarks",
        workers=cluster.ready_workers(),
        running=running,
        requests=benchmark.REQUESTS,
        workloads=WORKLOADS,
        columns=[title for _, _, title, _ in COLUMNS],
        highest_share=max(
            (b.results.get("short", {}).get("bandwidth_share") or 0 for b in listed), default=0
        ),
        rows=[_row(each, listed[number + 1 :]) for number, each in enumerate(listed)],
    )


def _row(result: Benchmark, older: list[Benchmark]) -> dict[str, Any]:
    """Returns a result's row, with its changes since the last result that has the same set-up."""
    earlier = next((b for b in older if b.results and _setup(b) == _setup(result)), None)
    cells = []
    for workload, figure, _, unit in COLUMNS if result.results else ():
        now = result.results.get(workload, {}).get(figure)
        was = earlier.results.get(workload, {}).get(figure) if earlier else None
        cell = {"value": now, "unit": unit}
        if earlier and now and was:
            change = now / was - 1
            noise = max(b.results[workload]["spread"] or 0 for b in (result, earlier))
            trend = "worse" if (change > 0) == (unit == "ms") else "better"
            notable = abs(change) > max(noise, thresholds.CONTRIBUTES - 1)
            cell |= {"change": f"{change:+.0%}", "trend": trend if notable else ""}
        cells.append(cell)
    spreads = [each["spread"] for each in result.results.values() if each["spread"] is not None]
    return {"result": result, "cells": cells, "spread": max(spreads, default=None)}


def _setup(result: Benchmark) -> tuple[object, ...]:
    """Returns what two results must share to be compared. An unnamed KV cache counts as not fp8."""
    return result.suite, result.model, result.device, result.dtype, result.kv_dtype == "fp8"
