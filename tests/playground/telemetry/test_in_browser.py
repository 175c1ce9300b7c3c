"""A new install, from the printed link on. The tests share it, and each goes on from the last."""

import csv
import json
import re
from datetime import UTC, datetime

import numpy as np
import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from playground.telemetry.analysis.units import show
from tests.playground.chromium import chromium, watched_page
from tests.playground.projects import BROKEN, write
from tests.playground.stack import (
    ENDLESS,
    MODEL,
    PATIENCE,
    hotloop,
    stack_without_tracebacks,
    wait_for,
)

LIVE = "/ws/admin/live/"
DRAWN = """name => Chart.getChart(document.querySelector(`#${name} canvas`)).data.datasets
    .map(series => [series.label, series.data.map(point => point.y).filter(y => y !== null)])"""

CALLING = {
    "messages": [{"role": "user", "content": "Count to 3."}],
    "tools": [{"type": "function", "function": {"name": "ping"}}],
    "tool_choice": "required",
    "parallel_tool_calls": False,
    "max_tokens": 24,
    "temperature": 0,
    "n": 2,
}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with stack_without_tracebacks(tmp_path_factory.mktemp("dashboard"), "--context=512") as running:
        yield running


@pytest.fixture(scope="module")
def page(stack):
    with chromium() as browser, watched_page(browser, stack.url, timezone_id="Asia/Tokyo") as page:
        page.goto(re.search(r"^Dashboard: (\S+)", stack.output, re.MULTILINE)[1])
        yield page


def visit(page, title):
    page.locator("#nav-sidebar-apps").get_by_role("link", name=title).click()
    expect(page.locator("h1")).to_have_text(title)
    page.wait_for_load_state()


def export(page):
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def drawn(page, name):
    """Each series' points. An old start and a far end put every request in one stretch."""
    return dict(page.evaluate(DRAWN, name))


def metric(stack, name):
    found = re.search(rf"^{re.escape(name)} (\S+)$", stack.get("/metrics").text, re.MULTILINE)
    return float(found[1]) if found else 0


def post(page, stack, route, body):
    headers = {"User-Agent": "opencode/1.19.5 runtime/bun"}
    return page.request.post(f"{stack.url}/v1/{route}", data=body, headers=headers)


def stored(stack, condition="TRUE"):
    return stack.query(f"SELECT * FROM telemetry_requestrecord WHERE {condition} ORDER BY id")


def test_the_printed_link_leads_to_a_dashboard_with_no_figures_yet(page):
    expect(page.locator("#connection")).to_have_text("Live")
    expect(page.locator("#workers")).to_contain_text(re.compile(rf"ready.*{MODEL}.*B/s", re.DOTALL))
    expect(page.locator("#summary .value")).to_have_text(["\N{EN DASH}"] * 6)
    visit(page, "Charts")
    expect(page.locator(".plot .empty")).to_have_text(["No data yet"] * 14)
    for title in ("Requests", "Agent", "Benchmarks"):
        visit(page, title)
        expect(page.locator(".dash")).to_contain_text("No data yet")


def test_real_requests_show_their_true_figures_everywhere(page, stack, api):
    visit(page, "Live")
    expect(page.locator("#connection")).to_have_text("Live")
    stats = [api.ask(ENDLESS, max_tokens=8 + n)[-1]["stats"] for n in range(5)]
    api.send({"type": "feedback", "id": "asked", "accepted": True})
    assert api.ask({"type": "chat", "messages": [{"role": "user", "content": "a " * 600}]})
    column = {name: [each[name] for each in stats] for name in stats[0]}
    speeds, tokens = column["tokens_per_second"], sum(column["output_tokens"])

    rows = page.locator("#latest tr")
    expect(rows).to_have_count(7)
    expect(rows.nth(1)).to_contain_text("prompt_too_long")
    latest = stats[-1]
    figures = [show(latest[name], "ms") for name in ("queue_ms", "first_token_ms")]
    figures += [show(speeds[-1]), show((latest["passes"] - 1) * 1000 / latest["decode_ms"])]
    expect(rows.nth(2).locator(".n")).to_contain_text(figures)
    expect(page.locator("#summary .value").first).to_have_text(show(np.median(speeds)))
    charted = "Chart.getChart('throughput').data.datasets[0].data.reduce((a, b) => a + b)"
    wait_for(lambda: page.evaluate(charted) == tokens, "the tokens of each second")
    assert metric(stack, "hotloop_output_tokens_total") == tokens
    assert metric(stack, 'hotloop_requests_total{ending="length"}') == 5
    assert metric(stack, "hotloop_tokens_per_second_sum") == pytest.approx(sum(speeds))

    wait_for(lambda: stored(stack, "accepted"), "feedback")
    page.goto(f"{stack.url}/admin/charts/?from=2020-01-01&to=2999-01-01")
    assert drawn(page, "errors")["prompt_too_long"][0] == 1
    with page.expect_navigation():
        page.get_by_label("Kind").select_option("completion")
    page.go_back()
    expect(page.get_by_label("Kind")).to_have_value("")
    page.go_forward()
    expect(page.locator("#errors .empty")).to_have_text("None in this period")
    page.wait_for_load_state()
    for name in ("tokens_per_second", "first_token_ms", "queue_ms"):
        points = [drawn(page, name)[label][0] for label in ("Median", "p95", "p99")]
        assert points == pytest.approx(np.percentile(column[name], [50, 95, 99]), rel=1e-5)
    assert drawn(page, "tokens_per_pass")["Tokens per pass"] == [tokens / sum(column["passes"])]
    assert drawn(page, "acceptance")["Suggestions accepted"] == [1]

    exported = export(page)
    for name in ("tokens_per_second", "first_token_ms", "bandwidth_share", "output_tokens"):
        assert [float(row[name]) for row in exported] == column[name]
    assert [row["accepted"] for row in exported] == ["", "", "", "", "1"]
    assert {(row["model"], row["front"]) for row in exported} == {(MODEL, "websocket")}
    assert "numbers" not in json.dumps(exported)

    page.goto(f"{stack.url}/admin/requests/{exported[-1]['request_id']}/")
    expect(page.locator("#figures tr").nth(1)).to_contain_text(show(speeds[-1]))
    expect(page.locator("#facts")).to_contain_text("Accepted")


def test_dragging_across_a_chart_zooms_in_and_times_are_local(page):
    visit(page, "Charts")
    canvas = page.locator("#tokens_per_second canvas")
    canvas.drag_to(canvas, source_position={"x": 80, "y": 50}, target_position={"x": 200, "y": 50})
    page.wait_for_url(re.compile("from="))
    page.wait_for_load_state()
    page.get_by_label("From", exact=True).fill("2998-01-01T09:00:01")
    problem = page.get_by_label("To", exact=True).evaluate("field => field.validationMessage")
    assert "To is before From" in problem
    page.get_by_label("From", exact=True).fill("2020-01-01T09:00:01")
    with page.expect_navigation():
        page.get_by_role("button", name="Show").click()
    start = datetime.fromisoformat(page.locator("[name=from]").input_value())
    assert start == datetime(2020, 1, 1, 0, 0, 1, tzinfo=UTC)


def test_the_live_view_shows_the_queue_and_the_runs(page, stack):
    visit(page, "Live")
    with stack.client() as client:
        run = stack.start_stuck_run(client, "run")["run"]
        expect(page.locator("#runs")).to_contain_text(run[:8])
        client.send({"type": "cancel", "id": "run"})
        expect(page.locator("#running")).to_have_text("0")
        worker = stack.child("inference.worker")
        worker.suspend()
        try:
            for number in range(3):
                client.send(ENDLESS, id=number)
            expect(page.locator("#waiting")).to_have_text(re.compile("[23]"))
            assert metric(stack, "hotloop_queue_depth") in (2, 3)  # it may have just taken one
        finally:
            worker.resume()
        expect(page.locator("#tokens-now")).not_to_have_text("0")
    expect(page.locator("#waiting")).to_have_text("0")
    wait_for(lambda: metric(stack, 'hotloop_requests_total{ending="left"}'), "those that left")


def test_the_agents_runs_and_requests_are_recorded_by_their_own_processes(
    page, stack, api, tmp_path
):
    wait_for(lambda: len(stored(stack)) == 9, "the requests of earlier tests")
    before = metric(stack, "hotloop_output_tokens_total")
    done = api.ask({"type": "run", "files": BROKEN, "test_seconds": 300})[-1]
    flags = ("--json", "--max-attempts=1", "--data-dir", stack.data)
    fixed = json.loads(hotloop("fix", write(tmp_path, BROKEN), *flags).stdout)
    written = done["stats"]["output_tokens"] + fixed["stats"]["output_tokens"]
    assert metric(stack, "hotloop_output_tokens_total") == before + written

    visit(page, "Agent")
    _, served, local = export(page)
    for row, result, front in ((served, done, "server"), (local, fixed, "fix")):
        assert (row["front"], row["status"], row["model"]) == (front, result["status"], MODEL)
        for name in ("attempts", "output_tokens"):
            assert int(row[name]) == result["stats"][name]
        parts = [float(row[f"{part}_ms"]) for part in ("queue", "prefill", "decode", "tests")]
        own = stored(stack, f"run_id = '{row['run_id']}'")
        asked = [sum(each[name] or 0 for each in own) for name in ("first_token_ms", "decode_ms")]
        assert parts[1:3] == pytest.approx(asked, abs=0.1 * int(row["attempts"]))
        assert min(parts[1], parts[3]) > 0
        assert sum(parts) <= float(row["elapsed_ms"])
    page.locator("#runs a").nth(1).click()
    expect(page.locator("#waterfall .track")).to_have_count(done["stats"]["attempts"] + 1)
    expect(page.locator(".requests tr", has_text="agent")).to_have_count(done["stats"]["attempts"])


def test_benchmark_now_measures_the_worker(page, stack):
    visit(page, "Benchmarks")
    page.get_by_role("button", name="Benchmark now").click()
    expect(page.locator("#results b")).to_have_count(6)
    wait_for(lambda: len(stored(stack, "front = 'benchmark'")) == 9, "its records")
    rows = stored(stack, "front = 'benchmark'")
    short = np.median([row["tokens_per_second"] for row in rows[:3]])
    expect(page.locator("#results b").first).to_have_text(show(short))
    assert [row["passes"] < row["output_tokens"] for row in rows] == [False] * 6 + [True] * 3


def test_an_outside_agents_request_is_found_by_the_id_that_it_got(page, stack):
    own = post(page, stack, "chat/completions", CALLING).headers["x-request-id"]
    wait_for(lambda: stored(stack, f"request_id = '{own}-1'"), "both choices' records")
    visit(page, "Requests")
    page.get_by_role("searchbox", name="by its id").fill(own)
    page.keyboard.press("Enter")
    expect(page.locator("#facts")).to_contain_text(re.compile(r"opencode\s+Tool calls1, to ping"))
    replies_found = len(stored(stack, "client = 'opencode' AND tool = 'ping'"))
    assert replies_found == 2
    expect(page.locator("#facts")).to_contain_text("KV cache")
    expect(page.locator("#figures")).to_contain_text("schema forces takes no pass")
    for route, body, prefixes in (
        ("completions", {"prompt": "a", "max_tokens": 1}, ["cmpl"]),
        ("chat/completions", CALLING, ["chatcmpl", "call", "call"]),
        ("responses", {"input": "Count to 3.", "max_output_tokens": 2}, ["resp", "msg"]),
        ("messages", {"messages": CALLING["messages"], "max_tokens": 1}, ["msg"]),
    ):
        answer = post(page, stack, route, body)
        given = re.findall(r'"id":"(([a-z]+)[-_]\w+)"', answer.text())
        assert [prefix for _, prefix in given] == prefixes
        assert len(set(given)) == len(given)
        own = answer.headers["request-id"]
        wait_for(lambda own=own: stored(stack, f"request_id = '{own}'"), "its record")
        for each, _ in given:
            found = page.request.get(f"{stack.url}/admin/requests/?id={each}", max_redirects=0)
            assert found.headers["location"] == f"/admin/requests/{own}/"


def test_the_calculator_fills_in_known_models_and_cards(page):
    visit(page, "Ceiling calculator")
    page.get_by_label("known model").select_option("Qwen2.5-1.5B")
    page.get_by_label("known card").select_option("H100 SXM, the maker's peak")
    expect(page.locator("#ceiling .value")).to_have_text(show(3350 / (3.08 + 2048 * 28672e-9)))
    expect(page.locator("#projection canvas")).to_be_visible()
    page.get_by_label("Bits a weight").fill("8")
    expect(page.locator("#outdated")).to_be_visible()
    with page.expect_navigation():
        page.get_by_label("known card").select_option("H200, the maker's peak")
    page.go_back()
    expect(page.locator("#ceiling .value")).to_have_text(show(3350 / (3.08 + 2048 * 28672e-9)))
    expect(page.get_by_label("known card")).to_have_value("H100 SXM, the maker's peak")
    expect(page.get_by_label("Bits a weight")).to_have_value("16")
    expect(page.locator("#outdated")).to_be_hidden()


def test_only_staff_keep_the_live_socket_and_only_staff_keys_get_metrics(page, stack):
    def key(*words):
        return hotloop("key", "create", *words, "--data-dir", stack.data).stdout.strip()

    page.goto("about:blank")
    session = {"Cookie": "; ".join(f"{c['name']}={c['value']}" for c in page.context.cookies())}
    plain, staff = ({"Authorization": f"Bearer {key(*w)}"} for w in (["a"], ["b", "--staff"]))
    for headers in ({}, plain, session | {"Origin": "http://localhost:1"}):
        with (
            pytest.raises(InvalidStatus, match="403"),
            stack.client(LIVE, additional_headers=headers),
        ):
            pass
    with stack.client(LIVE, additional_headers=session) as client:
        assert MODEL in client.socket.recv(PATIENCE)
        stack.query("UPDATE auth_user SET is_staff = FALSE")
        with pytest.raises(ConnectionClosed, match="4403"):
            list(client.socket)
    proxied = {"Via": "a proxy"}
    statuses = [stack.get("/metrics", proxied | each).status for each in ({}, plain, staff)]
    assert statuses == [403, 403, 200]
