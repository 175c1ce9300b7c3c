"""Who gets in, what an address may ask for, and what becomes of users' text."""

import csv
import html
import io
import re
import uuid
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import User
from django.test import Client
from django.utils import timezone

from playground import limits
from playground.config import Config
from playground.errors import SetupError
from playground.installation import tasks
from playground.telemetry import sign_in
from playground.telemetry.dashboard.live import snapshot
from playground.telemetry.models import Benchmark, RequestRecord, RunRecord
from playground.telemetry.urls import STAFF_PAGES
from tests.playground.telemetry.made_up import requests, store
from tests.playground.telemetry.test_benchmark import kept

pytestmark = pytest.mark.django_db

ROUTES = [f"/admin/{re.sub('<.*>', str(uuid.uuid4()), route)}" for route, _, _ in STAFF_PAGES]
LISTS = ["/admin/", "/admin/charts/", "/admin/requests/", "/admin/runs/"]


def run(status, **figures):
    usual = {"ended": timezone.now(), "elapsed_ms": 1000, "owner": "local"}
    return RunRecord.objects.create(run_id=uuid.uuid4(), status=status, **usual | figures)


def exported(response):
    async def read():
        return [part async for part in response]

    return b"".join(async_to_sync(read)()).decode("utf-8-sig")


@pytest.fixture
def link(settings):
    settings.HOTLOOP = replace(settings.HOTLOOP, public_origin="http://testserver")
    return sign_in.link("admin")


@pytest.mark.parametrize("user", [None, {}, {"is_staff": True, "is_active": False}])
def test_only_active_staff_get_a_page(client, user):
    if user is not None:
        client.force_login(User.objects.create(username="somebody", **user))
    for route in ROUTES:
        for response in (client.get(route), client.post(route)):
            assert response.url.startswith("/admin/login/"), route


def test_staff_need_a_right_to_see_users_and_a_token_to_start_a_benchmark(staff):
    assert staff.get("/admin/auth/user/").status_code == 403
    staff.handler.enforce_csrf_checks = True
    assert staff.post("/admin/benchmarks/", {"worker": "w"}).status_code == 403


def test_a_link_signs_in_once(link):
    assert "enter/" in sign_in.greeting()
    assert Client().get(link, follow=True).request["PATH_INFO"] == "/admin/"
    again = Client().get(link, follow=True)
    assert (again.request["PATH_INFO"], "has been used" in again.text) == ("/admin/login/", True)
    assert "enter/" not in sign_in.greeting()
    assert Client().get(sign_in.link("admin")).url == "/admin/"


def test_a_link_that_is_altered_old_or_no_longer_staffs_signs_nobody_in(link, monkeypatch):
    altered = (link[:-2] + "/", re.sub(r"enter/\d+", f"enter/{'9' * 30}", link))
    assert {Client().get(each).url for each in altered} == {"/admin/login/"}
    with monkeypatch.context() as patch:
        later = datetime.now() + timedelta(hours=25)  # noqa: DTZ005
        patch.setattr(sign_in.SignInTokens, "_now", lambda _: later)
        assert Client().get(link).url == "/admin/login/"
    User.objects.update(is_staff=False)
    assert Client().get(link).url == "/admin/login/"
    with pytest.raises(SetupError, match="not staff"):
        sign_in.link("admin")
    with pytest.raises(SetupError, match="can't be a user's name"):
        sign_in.link("two words")


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("period=year", "There is no period"),
        ("model=%00", "NUL character"),
        ("from=yesterday", "is not a time"),
        ("from=0001-01-01", "is not a time"),
        ("from=2026-02-01&to=2026-01-01", "From is not before To"),
        ("from=2999-01-01", "From is in the future"),
    ],
)
def test_a_bad_address_is_explained(staff, query, message):
    for route in (*LISTS[1:], "/admin/requests.csv"):
        response = staff.get(f"{route}?{query}")
        assert (response.status_code, message in response.text) == (400, True)


@pytest.mark.parametrize(
    "query",
    ["", "period=all", "from=1970-01-01&to=2999-01-01", "model=none", "page=99", "page=x"],
)
def test_odd_periods_and_records_without_figures_still_give_a_page(staff, query):
    bare = {"ended": timezone.now(), "elapsed_ms": 0, "ending": "error", "error": "no_worker"}
    RequestRecord.objects.create(request_id="a/b?c", kind="chat", **bare)
    lost = run("worker_lost", elapsed_ms=0)
    for route in (*LISTS, "/admin/requests/a/b%3Fc/", f"/admin/runs/{lost.run_id}/"):
        response = staff.get(f"{route}?{query}")
        assert response.status_code == 200
        assert not re.search(r"\b(NaN|nan|inf|Infinity)\b", response.text)


def test_what_is_not_recorded_is_a_404_that_says_so(staff):
    for route in ("requests/?id=none", "requests/?id={}", "runs/{}/", "conversations/{}/"):
        response = staff.get(f"/admin/{route.format(uuid.uuid4())}")
        assert (response.status_code, "is recorded" in response.text) == (404, True)


def test_times_in_the_wrong_order_can_be_swapped(staff):
    refusal = staff.get("/admin/charts/?from=2026-02-01&to=2026-01-01&kind=chat").text
    query = html.unescape(re.search(r'href="(\S+)">Swap', refusal)[1])
    chosen = staff.get(f"/admin/charts/{query}").context["selection"]
    assert (chosen.start.month, chosen.end.month, chosen.filters) == (1, 2, {"kind": "chat"})


@pytest.mark.parametrize("share", [1.004, 1.3])
def test_a_share_above_the_ceiling_is_explained_wherever_it_shows(staff, hour_ago, share):
    store(requests(1, hour_ago, bandwidth_share=share))
    kept(100)
    Benchmark.objects.update(results={"short": {"bandwidth_share": share, "spread": 0}})
    own = f"/admin/requests/{RequestRecord.objects.get().request_id}/"
    for route in ("/admin/", "/admin/charts/", "/admin/benchmarks/", own):
        assert ("A share above 100%" in staff.get(route).text) == (share == 1.3), route


def test_an_id_is_found_under_any_prefix_and_among_several_choices(staff, hour_ago):
    store(requests(2, hour_ago))
    own, second = RequestRecord.objects.order_by("id").values_list("request_id", flat=True)
    RequestRecord.objects.filter(request_id=second).update(request_id=f"{own}-1")
    for wanted in (f"chatcmpl-{own}", f'"resp_{own.upper()}",', f"fc_{own}1f", uuid.UUID(own)):
        page = staff.get("/admin/requests/", {"id": wanted}, follow=True)
        assert page.context["record"].request_id == own
    assert f'href="/admin/requests/{own}-1/"' in page.text


@pytest.mark.parametrize("by", ["client", "tool", "dtype", "kv_dtype"])
def test_clients_tools_and_precisions_are_filters_and_groups(staff, hour_ago, by):
    store(requests(28, hour_ago, tool_calls=2, **{by: [*"aabcdefg" * 3, *"aaaa"]}))
    shown = staff.get(f"/admin/charts/?by={by}").context
    assert (shown["groups"][0]["label"], shown["groups"][0]["cells"][:2]) == ("a", ["10", "20"])
    for plot in (plot for plot in shown["plots"] if plot.name == f"{by}s"):
        totals = {series.label: sum(series.values) for series in plot.series}
        assert (totals["a"], totals["Others"], sum(totals.values())) == (10, 6, 28)
    rows = csv.DictReader(io.StringIO(exported(staff.get(f"/admin/requests.csv?{by}=b"))))
    assert [row[by] for row in rows] == ["b"] * 3


def test_a_mixtures_request_shows_its_experts(staff, hour_ago):
    store(requests(1, hour_ago, experts=128, experts_per_token=8, experts_per_pass=19.5))
    page = staff.get(f"/admin/requests/{RequestRecord.objects.get().request_id}/").text
    assert "reads 8 of a layer's 128, and a pass read 19.5" in page
    assert "Experts read in a pass" in staff.get("/admin/charts/").text


def test_the_live_view_says_when_redis_is_away():
    assert "Redis isn't answering" in snapshot()["sections"]["workers"]


def test_users_text_stays_text_in_a_page(staff, hour_ago):
    markup = "</script><img src=x>"
    store(requests(30, hour_ago), requests(30, hour_ago + 30, slowness=3, queue=500, model=markup))
    named = dict.fromkeys(("owner", "worker", "error", "client", "tool"), markup)
    RequestRecord.objects.filter(model=markup).update(tool_calls=1, **named)
    record, ended = RequestRecord.objects.last(), run(markup, owner=markup, model=markup)
    for route in (*LISTS, f"/admin/requests/{record.request_id}/", f"/admin/runs/{ended.run_id}/"):
        page = staff.get(route).text
        assert ("<img src=x" in page, "&lt;img src=x" in page) == (False, True), route


def test_users_text_stays_text_in_a_spreadsheet(staff, hour_ago):
    risky = [
        "=1+1",
        "+1",
        "-1",
        "@SUM(A1)",
        "\t=1",
        "\r=1",
        " =1",
        "＝1",
        "007",
        "1e5",
        "1/2",
        "TRUE",
    ]
    plain = ["naïve 漢", 'a,"b"\nc', "a;=1", "0a1f", "key-7"]
    store(requests(len(risky + plain), hour_ago, owner=risky + plain))
    text = exported(staff.get("/admin/requests.csv"))
    owners = [row["owner"] for row in csv.DictReader(io.StringIO(text, newline=""))]
    assert owners == [f"'{each}" for each in risky] + plain
    assert '"a;=1"' in text


def test_the_export_has_each_chosen_record_once_though_many_end_together(
    staff, hour_ago, monkeypatch
):
    monkeypatch.setattr(limits, "EXPORT_ROWS", 7)
    ended, kinds = hour_ago - np.arange(100) // 20, np.resize(["chat", "edit"], 100)
    store(requests(100, hour_ago, ended=ended, kind=kinds), requests(5, hour_ago - 86400))
    rows = list(csv.DictReader(io.StringIO(exported(staff.get("/admin/requests.csv?kind=chat")))))
    chats = RequestRecord.objects.filter(kind="chat").order_by("ended", "id")
    assert [float(row["queue_ms"]) for row in rows] == [chat.queue_ms for chat in chats]


def test_the_list_puts_the_worst_first_and_those_without_the_figure_last(staff, hour_ago):
    store(requests(60, hour_ago), requests(1, hour_ago, tokens_per_second=None))
    pages = [staff.get(f"/admin/requests/?sort=tokens_per_second&page={n}") for n in (1, 2)]
    *speeds, last = (r.tokens_per_second for page in pages for r in page.context["records"])
    assert (len(speeds), speeds, last) == (60, sorted(speeds), None)


def test_the_agents_figures_count_only_runs_that_had_a_chance(staff):
    for tries in (1, 2, 9):
        run("passed", attempts=tries, output_tokens=100 * tries, tests_ms=600)
    run("failed", attempts=50, output_tokens=1800, decode_ms=600)
    run("cancelled", output_tokens=7)
    run("already_passing")
    shown = staff.get("/admin/runs/").context
    now = shown["now"]
    assert (now.success_rate, now.attempts) == (0.75, 2)
    assert (now.tokens, now.spent_per_solved) == (200, 1000)
    parts = {piece.part: piece.ms for piece in shown["parts"]}
    assert parts == {"queue": 0, "prefill": 0, "decode": 100, "tests": 300, "other": 600}
    assert exported(staff.get("/admin/runs.csv?status=passed")).count('"passed"') == 3


@pytest.mark.parametrize(("days", "left"), [("", 1), ("50", 2), ("0", 3)])
def test_the_upkeep_keeps_records_for_the_chosen_days(settings, monkeypatch, hour_ago, days, left):
    monkeypatch.setenv("HOTLOOP_RETENTION_DAYS", days)
    settings.HOTLOOP = Config.from_environment()
    store(requests(3, hour_ago, gap=-40 * 86400))
    for record in RequestRecord.objects.all():
        run("passed", ended=record.ended)
    tasks.upkeep()
    assert RequestRecord.objects.count() == RunRecord.objects.count() == left


@pytest.mark.parametrize("days", ["-1", "a week", "1.5", "9" * 20])
def test_a_bad_retention_is_named(monkeypatch, days):
    monkeypatch.setenv("HOTLOOP_RETENTION_DAYS", days)
    with pytest.raises(SetupError, match="HOTLOOP_RETENTION_DAYS"):
        Config.from_environment()
