"""Runs "Benchmark now": measures one worker with real requests, and keeps the result."""

import logging
import statistics
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from django.conf import settings
from django.db import DatabaseError, connection, transaction
from django.utils import timezone

from inference.client import Client
from inference.events import Done, Failed, Stats
from inference.request import Edit, Prompt, Raw, Request
from inference.status import WorkerInfo
from playground import limits
from playground.telemetry import cluster
from playground.telemetry.models import Benchmark, Totals
from playground.telemetry.recording.client import RecordedClient
from playground.telemetry.recording.writer import writer

SUITE = 1  # raise it with any change to the workloads, or results won't compare

CODE = '''\
def total(prices, tax):
    """The cost of an order, with its tax."""
    amount = 0
    for price in prices:
        if price < 0:
            raise ValueError("A price can't be negative.")
        amount += price
    return round(amount * (1 + tax), 2)
'''
log = logging.getLogger(__name__)

SERVER_STOPPED = "The web server stopped during this benchmark."
WORKER_LEFT = "The worker went away during this benchmark."


@dataclass(frozen=True)
class Workload:
    name: str  # results are stored under it
    title: str
    drafts: bool
    # From a mark, which it starts with so that no cache holds it, and the worker's context.
    prompt: Callable[[str, int], Prompt]


def _counting(mark: str, last: int) -> Prompt:
    """Returns a prompt from which any model counts on, so that the reply doesn't end early."""
    return Raw(f"# {mark}\nnumbers = [{', '.join(map(str, range(100, 100 + last)))},")


WORKLOADS = (
    Workload("short", "A short prompt", False, lambda mark, _: _counting(mark, 8)),
    Workload(
        "long", "A long prompt", False, lambda mark, room: _counting(mark, min(200, room // 10))
    ),
    Workload(
        "edit",
        "An edit",
        True,
        lambda mark, _: Edit(CODE, "Rename amount to cost.", f"{mark}.py"),
    ),
)
REQUESTS = len(WORKLOADS) * limits.BENCHMARK_REPEATS


class BenchmarkError(Exception):
    """A benchmark can't start or finish. The message is written for the operator."""


def start(worker_id: str) -> None:
    worker = next((each for each in cluster.ready_workers() if each.id == worker_id), None)
    if worker is None:
        raise BenchmarkError("That worker isn't ready, or has gone. Choose one that is listed.")
    end_abandoned()
    with transaction.atomic():
        Totals.lock()
        if Benchmark.objects.filter(worker=worker.id, finished=None).exists():
            raise BenchmarkError("That worker is being measured already.")
        benchmark = Benchmark.objects.create(
            created=timezone.now(),
            alive_until=timezone.now() + limits.BENCHMARK_LEASE,
            suite=SUITE,
            worker=worker.id,
            model=worker.model,
            engine=worker.engine,
            device=worker.device + (f", {worker.ranks} of them" if worker.ranks > 1 else ""),
            dtype=worker.dtype,
            kv_dtype=worker.kv_dtype,
            read_ceiling=worker.read_ceiling,
        )
    threading.Thread(target=Measurement(benchmark.id, worker).run, daemon=True).start()


def end_abandoned() -> None:
    lost = Benchmark.objects.filter(finished=None, alive_until__lt=timezone.now())
    if lost.exists():  # looking takes no lock
        lost.update(finished=timezone.now(), problem=SERVER_STOPPED)


class Measurement:
    def __init__(self, benchmark_id: int, worker: WorkerInfo) -> None:
        self._row = Benchmark.objects.filter(id=benchmark_id)
        self._worker = worker
        self._over = threading.Event()
        self._request_id = ""
        self._sent = 0

    def run(self) -> None:
        with Client(settings.HOTLOOP.redis_url) as client:
            watcher = threading.Thread(target=self._watch, args=[client], daemon=True)
            watcher.start()
            results, problem = {}, ""
            try:
                recorded = RecordedClient(client, writer())
                results = {each.name: self._measure(recorded, each) for each in WORKLOADS}
            except BenchmarkError as error:
                problem = str(error)
            except Exception:
                log.exception("A benchmark failed")
                problem = "The benchmark failed. The web server's log says why."
            self._over.set()
            watcher.join()
        self._row.update(finished=timezone.now(), results=results, problem=problem)
        connection.close()

    def _measure(self, client: RecordedClient, workload: Workload) -> dict[str, float | None]:
        runs = [_figures(self._ask(client, workload)) for _ in range(limits.BENCHMARK_REPEATS)]
        known = {name: [run[name] or 0 for run in runs if run[name]] for name in runs[0]}
        medians = {name: statistics.median(each) if each else None for name, each in known.items()}
        speeds = known["tokens_per_second"]
        spread = (max(speeds) - min(speeds)) / statistics.median(speeds) if speeds else None
        return medians | {"spread": spread}

    def _ask(self, client: RecordedClient, workload: Workload) -> Stats:
        self._request_id = uuid.uuid4().hex
        request = Request(
            id=self._request_id,
            owner="benchmark",
            prompt=workload.prompt("abcdefghijklmnopqrstuvwxyz"[self._sent], self._worker.context),
            seed=0,
            max_tokens=limits.BENCHMARK_TOKENS,
            temperature=0,
            front="benchmark",
            drafts=workload.drafts,
            worker=self._worker.id,
        )
        *_, ending = client.stream(request)
        if isinstance(ending, Failed):
            raise BenchmarkError(ending.message)
        if not isinstance(ending, Done) or ending.finish_reason == "cancelled":
            raise BenchmarkError(WORKER_LEFT)
        self._sent += 1
        self._row.update(requests_done=self._sent)
        return ending.stats

    def _watch(self, client: Client) -> None:
        """Renews the benchmark's lease, and cancels its request if the worker has gone.

        A request that is addressed to one worker would otherwise wait for ever.
        """
        while not self._over.wait(limits.BENCHMARK_RENEW_INTERVAL):
            with suppress(DatabaseError):
                self._row.update(alive_until=timezone.now() + limits.BENCHMARK_LEASE)
            if all(worker.id != self._worker.id for worker in cluster.ready_workers()):
                client.cancel(self._request_id)
        connection.close()


def _figures(stats: Stats) -> dict[str, float | None]:
    return {
        "tokens_per_second": stats.tokens_per_second,
        "tokens_per_pass": stats.output_tokens / stats.passes if stats.passes else None,
        "bandwidth_share": stats.bandwidth_share,
        "first_token_ms": stats.first_token_ms,
        "prompt_tokens": stats.prompt_tokens,
    }
