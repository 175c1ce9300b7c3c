"""One cause is changed at a known moment. The dashboard must name it, and no other."""

import numpy as np
import pytest

from playground.telemetry.analysis import blocks
from playground.telemetry.analysis.slowdowns import find_change_points, find_slowdowns
from playground.telemetry.models import RequestRecord
from tests.playground.telemetry.made_up import requests, store

pytestmark = pytest.mark.django_db

START = 1_700_000_000
CHANGE = START + 300
SPEED, FIRST, QUEUE = "tokens_per_second", "first_token_ms", "queue_ms"


def findings(running=()):
    table = blocks.load(0, np.inf)
    return find_slowdowns(table, table, START, running)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"per_pass": 1.2}, {SPEED: ["Drafts gained less"]}),
        ({"slowness": 1.6}, {SPEED: ["The same passes took 1.6"], FIRST: ["same size took 1.6"]}),
        ({"cached": 0.1}, {FIRST: ["more of the prompt", "Less of it was in a KV cache"]}),
        (
            {"prompt": 6000},
            {SPEED: ["Contexts are longer"], FIRST: ["more of the prompt", "Prompts are longer"]},
        ),
        (
            {"slowness": 3, "model": "large", "worker": "box-2"},
            dict.fromkeys((SPEED, FIRST), ("model changed from small to large", "now box-2")),
        ),
        (
            {"queue": 400, "gap": 0.1, "owner": "key-ci"},
            {QUEUE: ["open at once", "More requests came", "100% to key-ci"]},
        ),
        ({"queue": 100, "output": 900}, {QUEUE: ["held a worker for longer", "time went to"]}),
        ({"queue_ms": 2500, "elapsed_ms": 2500}, {QUEUE: ["at once: from 1 to 3", "time went to"]}),
        ({"slowness": 2, "ranks": 2}, dict.fromkeys((SPEED, FIRST), ("went from 1 to 2",))),
        ({"elapsed_ms": 400}, {"transit_ms": ["slow path to Redis"]}),
        (
            {"slowness": 2, "bandwidth_share": 0.9, "worker": "box-2"},
            {
                SPEED: ["from 90% to 90%", "a ceiling 2.0 times as low", "now box-2"],
                FIRST: ["same size took 2.0", "now box-2"],
            },
        ),
    ],
)
def test_a_change_is_dated_and_explained(change, expected):
    store(requests(300, START), requests(100, CHANGE, **change))
    found = {slow.comparison.figure.column: slow for slow in findings().slowdowns}
    assert found.keys() == expected.keys()
    for figure, phrases in expected.items():
        slow = found[figure]
        assert (slow.since, slow.until) == (pytest.approx(CHANGE, abs=3), None)
        assert len(slow.causes) == len(phrases), slow.causes
        for phrase, cause in zip(phrases, slow.causes, strict=True):
            assert phrase in cause


def two_models(count, start, large_share, **changes):
    """The large one is four times as slow, and has a worker of its own."""
    is_large = np.random.default_rng(start).random(count) < large_share
    model = np.where(is_large, "large", "small")
    slowness = np.where(is_large, 4, changes.pop("slowness", 1))
    return requests(count, start, model=model, worker=model, slowness=slowness, **changes)


def test_a_new_mix_of_two_models_is_no_slowdown():
    store(two_models(300, START, 0.1), two_models(300, CHANGE, 0.9))
    assert (findings().slowdowns, findings().compared) == ([], True)


def test_of_two_models_each_is_compared_with_itself(staff):
    store(two_models(300, START, 0.3), two_models(300, CHANGE, 0.7, slowness=2))
    slowdowns = findings().slowdowns
    assert {(slow.model, slow.comparison.figure.column) for slow in slowdowns} == {
        ("small", SPEED),
        ("small", FIRST),
    }
    assert [slow.comparison.worsening for slow in slowdowns] == pytest.approx([2, 2], rel=0.15)
    assert all("Look for another program" in slow.causes[0] for slow in slowdowns)
    assert "These figures mix 2 models" in staff.get("/admin/charts/?period=all").text
    first_large = RequestRecord.objects.filter(model="large").first()
    assert staff.get(f"/admin/requests/{first_large.request_id}/").context["peers"] == 0


@pytest.mark.parametrize(("running", "reported"), [(["large"], 2), (["small", "large"], 0)])
def test_a_model_whose_worker_is_only_idle_was_not_replaced(running, reported):
    store(two_models(300, START, 0), two_models(300, CHANGE, 1))
    assert len(findings(running).slowdowns) == reported


def test_a_model_that_was_tried_for_a_while_is_a_slowdown_with_an_end():
    store(requests(300, START), two_models(50, CHANGE, 1), two_models(300, CHANGE + 50, 0))
    assert {(slow.since, slow.until) for slow in findings().slowdowns} == {(CHANGE, CHANGE + 50)}


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ({"kv_dtype": "fp8"}, {"kv_dtype": "bfloat16"}, "KV cache's precision changed from fp8"),
        (
            {"dtype": np.resize(["int4", "int4", "int4", "int8"], 300)},
            {"dtype": np.resize(["int4", "int8", "int8", "int8"], 300)},
            "precision was int8 for 75% of them, and for 25% before",
        ),
        ({"experts_per_pass": 8}, {"experts_per_pass": 20}, "more of a layer's experts, from 8"),
    ],
)
def test_precisions_and_experts_are_causes(before, after, cause):
    store(requests(300, START, **before), requests(300, CHANGE, slowness=2, **after))
    [told] = findings().slowdowns[0].causes
    assert cause in told


def test_a_slowdown_that_passed_has_an_end():
    store(requests(300, START), requests(20, CHANGE, cached=0), requests(300, CHANGE + 20))
    [slow] = findings().slowdowns
    assert (slow.since, slow.until) == (CHANGE, CHANGE + 20)


def test_a_few_slow_requests_show_after_many_thousands():
    store(requests(12_000, START, gap=0.025), requests(12, CHANGE, cached=0))
    assert [slow.since for slow in findings().slowdowns] == [CHANGE]


def test_one_slow_worker_among_four_is_named():
    workers = np.resize(["a", "b", "c", "d"], 1200)
    store(
        requests(1200, START, gap=0.25, worker=workers),
        requests(1200, CHANGE, worker=workers, slowness=np.where(workers == "c", 3, 1)),
    )
    slowdowns = findings().slowdowns
    assert {slow.comparison.figure.column for slow in slowdowns} == {SPEED, FIRST}
    for slow in slowdowns:
        assert "slowest 5%" in slow.comparison.figure.label
        assert any(cause.startswith("Worker c served 100%") for cause in slow.causes), slow.causes


def test_a_lost_worker_explains_a_queue():
    store(requests(300, START, worker=np.resize(["a", "b"], 300)))
    store(requests(100, CHANGE + 5, worker="a", queue=300))
    assert findings().slowdowns[0].causes[0] == "Fewer workers served: from 2 to 1."


@pytest.mark.parametrize(
    "later",
    [{}, {"slowness": 0.5}, {"slowness": 1.1}, {"queue": 5}, {"kind": "chat", "slowness": 4}],
    ids=["steady", "faster", "hardly slower", "a queue that nobody feels", "another kind"],
)
def test_what_is_no_slowdown_is_not_reported(later):
    store(requests(300, START), requests(300, CHANGE, **later))
    assert (findings().slowdowns, findings().compared) == ([], True)


def test_too_few_requests_are_not_judged():
    store(requests(9, START), requests(9, CHANGE, slowness=9))
    assert (findings().slowdowns, findings().compared) == ([], False)


@pytest.mark.parametrize("size", [20, 50, 400, 4000])
def test_noise_is_seldom_taken_for_a_change(size):
    random = np.random.default_rng(size)
    assert sum(bool(find_change_points(random.lognormal(0, 1, size))) for _ in range(200)) <= 4


def test_a_requests_page_says_why_it_was_slow_and_what_it_waited_for(staff):
    store(requests(50, START), requests(1, START + 59, kind="chat", owner="key-hog"))
    store(requests(1, START + 60, cached=0, queue_ms=5000, elapsed_ms=5200))
    slow, usual = RequestRecord.objects.last(), RequestRecord.objects.first()
    page = staff.get(f"/admin/requests/{slow.request_id}/").text
    assert "Less of it was in a KV cache: hits went from 90% to 0%" in page
    assert "key-hog" in page.partition("What it waited")[2]
    page = staff.get("/admin/requests/", {"id": f" {usual.request_id} "}, follow=True).text
    assert usual.request_id in page
    assert "Why the worker was slower" not in page
    assert "What it waited" not in page
