"""Serves `/metrics`. Counters are in the database and gauges in Redis, so all processes agree."""

from collections import Counter
from collections.abc import Iterable, Iterator
from http import HTTPStatus

from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.registry import Collector

from playground.runs.models import Run, State
from playground.telemetry import cluster
from playground.telemetry.models import Ending, Totals
from playground.telemetry.recording.store import HISTOGRAMS, TOKENS

REFUSAL = "/metrics needs a staff key: `hotloop key create NAME --staff` makes one.\n"


@require_safe
@never_cache
def metrics(request: HttpRequest) -> HttpResponse:
    if not (request.scope["local"] or request.scope["staff_key"]):
        return HttpResponse(REFUSAL, "text/plain", HTTPStatus.FORBIDDEN)
    return HttpResponse(generate_latest(MetricsCollector()), CONTENT_TYPE_PLAIN_0_0_4)


class MetricsCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        counts = Counter(Totals.objects.values_list("counts", flat=True).first() or {})
        for name, meaning in TOKENS.items():
            yield CounterMetricFamily(f"hotloop_{name}", meaning, counts[name])
        yield _counter(counts, "requests", "Requests that have ended", "ending", Ending.values)
        yield _counter(counts, "errors", "Requests that failed", "code")
        yield _counter(counts, "runs", "The agent's runs that have ended", "status")
        for histogram in HISTOGRAMS:
            buckets = [(str(float(b)), counts[histogram.key(b)]) for b in histogram.bounds]
            yield HistogramMetricFamily(
                f"hotloop_{histogram.name}",
                histogram.meaning,
                [*buckets, ("+Inf", counts[histogram.key("count")])],
                counts[histogram.key("sum")],
            )
        yield from _gauges()


def _counter(
    counts: Counter[str], name: str, meaning: str, label: str, always: Iterable[str] = ()
) -> Metric:
    family = CounterMetricFamily(f"hotloop_{name}", meaning, labels=[label])
    seen = (key.partition("/")[2] for key in counts if key.startswith(f"{name}/"))
    for value in sorted({*always, *seen}):
        family.add_metric([value], counts[f"{name}/{value}"])
    return family


def _gauges() -> Iterator[Metric]:
    runs = {str(s): Run.objects.filter(state=s).count() for s in (State.QUEUED, State.RUNNING)}
    yield _by_state("hotloop_open_runs", "The agent's runs that haven't ended", runs)
    now = cluster.read_status()
    yield GaugeMetricFamily("hotloop_redis_up", "Whether Redis answers", now is not None)
    if now:
        yield GaugeMetricFamily("hotloop_queue_depth", "Requests that wait", now.waiting)
        workers = {"ready": len(now.ready), "loading": len(now.heartbeats) - len(now.ready)}
        yield _by_state("hotloop_workers", "Inference workers", workers)


def _by_state(name: str, meaning: str, counts: dict[str, int]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=["state"])
    for state, count in counts.items():
        family.add_metric([state], count)
    return family
