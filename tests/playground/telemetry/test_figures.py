"""The charts' figures, against numpy over the stored rows."""

import json
import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from django.utils import timezone
from hypothesis import given, settings
from hypothesis import strategies as st

from playground.telemetry.analysis import blocks
from playground.telemetry.analysis.figures import ACCEPTANCE, percentiles
from playground.telemetry.analysis.units import show
from playground.telemetry.models import Block, RequestRecord
from playground.telemetry.recording import store
from playground.telemetry.recording.observations import Feedback
from tests.playground.telemetry import made_up

pytestmark = pytest.mark.usefixtures("db", "small_blocks")

RANKS = {"Median": 50, "p95": 95, "p99": 99, "p5, the slow end": 5}


def plots_of(response):
    found = re.findall(r'<script type="application/json">(.*?)</script>', response.text)
    return {plot["name"]: plot for plot in map(json.loads, found)}


@settings(deadline=None, max_examples=200)
@given(st.lists(st.floats(0, 1e7, width=32) | st.just(np.nan), max_size=300))
def test_percentiles_are_numpys(values):
    ranks, column = [0, 5, 50, 95, 99, 100], np.array(values, np.float32)
    known = column[~np.isnan(column)].astype(float)
    expected = pytest.approx(np.percentile(known, ranks).tolist()) if len(known) else [None] * 6
    assert percentiles(column, ranks) == expected


@pytest.mark.parametrize(
    "wanted", [{}, {"model": "large"}, {"kind": "chat", "owner": "key-b", "engine": "torch"}]
)
def test_each_point_is_what_numpy_makes_of_the_filtered_rows(staff, hour_ago, wanted):
    random, count = np.random.default_rng(1), 1500
    columns = made_up.requests(
        count,
        hour_ago,
        model=random.choice(["small", "large"], count),
        kind=random.choice(["chat", "edit"], count),
        owner=random.choice(["key-a", "key-b"], count),
        ended=hour_ago + random.uniform(-1000, 3000, count),  # out of order, and some too early
    )
    columns["first_token_ms"] = np.where(
        random.random(count) < 0.2, None, columns["first_token_ms"]
    )
    made_up.store(columns)
    start = datetime.fromtimestamp(hour_ago, UTC)
    page = staff.get("/admin/charts/", {"from": start.isoformat(), **wanted})
    plots, rows = plots_of(page), list(RequestRecord.objects.filter(ended__gte=start, **wanted))
    assert Block.objects.count() >= count // 64

    def check(name, label, expect):
        plot = plots[name]
        [series] = [each for each in plot["series"] if each["label"] == label]
        assert sum(plot["counts"]) == len(rows)
        for middle, value in zip(plot["x"], series["values"], strict=True):
            half = plot["step"] / 2
            own = [r for r in rows if -half <= r.ended.timestamp() * 1000 - middle < half]
            expected = expect(own)
            assert value == (expected and pytest.approx(expected, rel=1e-5))

    def column(records, name):
        return [value for r in records if (value := getattr(r, name)) is not None]

    def percentile(name, rank):
        return lambda own: np.percentile(column(own, name), rank) if column(own, name) else None

    def ratio(above, below):
        return lambda own: sum(column(own, above)) / sum(column(own, below)) if own else None

    for name in ("tokens_per_second", "first_token_ms", "queue_ms"):
        for label in ("Median", "p95", "p99"):
            check(name, label, percentile(name, RANKS[label]))
    for name in ("tokens_per_second", "passes_per_second", "bandwidth_share"):
        for label in ("Median", "p5, the slow end"):
            check(name, label, percentile(name, RANKS[label]))
    check("tokens_per_pass", "Tokens per pass", ratio("output_tokens", "passes"))
    check("cache", "Cache hits", ratio("cached_tokens", "prompt_tokens"))
    check(
        "acceptance",
        "Suggestions accepted",
        lambda own: np.mean(column(own, "accepted")) if column(own, "accepted") else None,
    )
    assert f">{show(np.median(column(rows, 'tokens_per_second')))}<" in page.text


def test_speed_is_drawn_against_context_beside_its_ceiling(staff, hour_ago):
    fixed = {"output_tokens": 40, "passes": 11, "bandwidth_share": 0.5}
    for n, (prompt, ms) in enumerate([(100, 10), (4000, 20)]):
        made_up.store(
            made_up.requests(9, hour_ago + n, prompt_tokens=prompt, decode_ms=ms, **fixed)
        )
    made_up.store(made_up.requests(3, hour_ago, tokens_per_second=None, decode_ms=None))
    plot = plots_of(staff.get("/admin/charts/"))["passes_by_context"]
    assert (plot["x"], plot["counts"]) == ([120, 4020], [9, 9])
    assert [series["values"] for series in plot["series"]] == [[1000, 500], [2000, 1000]]


def test_late_feedback_reaches_a_packed_record(writer, hour_ago):
    made_up.store(made_up.requests(200, hour_ago, accepted=None))
    assert ACCEPTANCE.of(blocks.load(0, np.inf)) is None
    first, second = RequestRecord.objects.order_by("id")[:2]
    writer.rate(Feedback("local", first.request_id, True))
    writer.rate(Feedback("a stranger", second.request_id, False))
    writer.flush()
    assert ACCEPTANCE.of(blocks.load(0, np.inf)) == 1


def test_blocks_of_another_version_are_made_again(hour_ago):
    made_up.store(made_up.requests(200, hour_ago))
    expected = blocks.load(0, np.inf)["queue_ms"]
    assert Block.objects.update(layout="older", rows=b"nonsense")
    assert np.array_equal(blocks.load(0, np.inf)["queue_ms"], expected)


def test_retention_takes_old_records_out_of_the_table_and_the_charts(hour_ago):
    made_up.store(made_up.requests(700, hour_ago - 86400), made_up.requests(100, hour_ago))
    assert len(blocks.load(0, np.inf)) == 800
    while store.delete_some(timezone.now() - timedelta(hours=2)):
        pass
    assert RequestRecord.objects.count() == len(blocks.load(0, np.inf)) == 100
