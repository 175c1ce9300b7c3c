"""How "Benchmark now" compares, and how it fails. The browser test sees it work."""

from dataclasses import replace
from datetime import timedelta

import pytest
from django.utils import timezone

from inference.status import WorkerInfo
from inference.worker.broker import Broker
from playground.telemetry import benchmark
from playground.telemetry.benchmark import SUITE, WORKLOADS
from playground.telemetry.models import Benchmark


def kept(speed=None, spread=0.02, **changes):
    now, figures = timezone.now(), {"tokens_per_second": speed, "first_token_ms": speed}
    results = {each.name: figures | {"spread": spread} for each in WORKLOADS} if speed else {}
    usual = {"created": now, "finished": now, "alive_until": now, "suite": SUITE, "read_ceiling": 1}
    return Benchmark.objects.create(results=results, **usual | changes)


@pytest.fixture
def broker(settings, redis_url):
    """That of a worker that says it is ready, and serves nothing."""
    settings.HOTLOOP = replace(settings.HOTLOOP, external_redis_url=redis_url)
    broker = Broker(redis_url)
    broker.announce(WorkerInfo("w", "ready", context=2048))
    yield broker
    broker.withdraw("w")


def test_a_result_is_compared_with_the_last_of_its_model_and_coloured_beyond_the_noise(staff):
    kept(100)
    kept(5, model="another")
    kept(5, dtype="int4")
    kept(5, kv_dtype="fp8")
    kept(5, suite=SUITE - 1)
    kept(problem="It failed.")
    kept(80)
    kept(100, spread=0.4)
    noisy, slower, *others = staff.get("/admin/benchmarks/").context["rows"]
    assert [(cell["change"], cell["trend"]) for cell in slower["cells"] if cell["value"]] == [
        ("-20%", "worse"),
        ("-20%", "worse"),
        ("-20%", "better"),  # the first token's time
        ("-20%", "worse"),
    ]
    assert (noisy["cells"][0]["change"], noisy["cells"][0]["trend"]) == ("+25%", "")
    assert not any("change" in cell for row in others for cell in row["cells"])


def test_a_worker_that_is_busy_being_measured_or_unknown_is_refused(staff, broker):
    kept(worker="w", finished=None, alive_until=timezone.now() + timedelta(hours=1))
    for worker, message in (("w", "being measured already"), ("gone", "or has gone")):
        assert message in staff.post("/admin/benchmarks/", {"worker": worker}, follow=True).text
    assert Benchmark.objects.count() == 1


def test_one_that_its_server_left_unfinished_says_so(staff):
    kept(finished=None)
    assert benchmark.SERVER_STOPPED in staff.get("/admin/benchmarks/").text


@pytest.mark.django_db(transaction=True)
def test_one_whose_worker_goes_away_ends(broker, writer, monkeypatch):
    monkeypatch.setattr(benchmark, "writer", lambda: writer)
    broker.withdraw("w")
    benchmark.Measurement(kept(finished=None).id, WorkerInfo("w", context=2048)).run()
    assert Benchmark.objects.get().problem == benchmark.WORKER_LEFT
