"""Each way in which a request can end leaves one record. The test is the worker."""

import asyncio
import uuid
from contextlib import aclosing
from dataclasses import asdict, replace

import pytest
from django.db import OperationalError
from prometheus_client.parser import text_string_to_metric_families

from inference.client import AsyncClient
from inference.events import CallDelta, Delta, Done, Failed, Stats
from inference.request import Chat, Completion, Request, Tool
from inference.status import WorkerInfo
from inference.worker.broker import Broker
from playground.accounts.access import client_name
from playground.api.inference_client import InferenceClient
from playground.runs import store as runs
from playground.runs.options import RunOptions
from playground.telemetry.metrics import MetricsCollector, generate_latest
from playground.telemetry.models import RequestRecord, RunRecord
from playground.telemetry.recording import client, store
from playground.telemetry.recording import runs as recording_runs
from playground.telemetry.recording.observations import Feedback
from playground.telemetry.recording.writer import Writer

STATS = Stats(2.0, 30.0, 200.0, 3, 0.5, 10, 4, 5, "e", "d", "m", "t", 4, 2, 1, True, 20.0, 7.0)
SECRET = "a secret prompt"


def request(**changes):
    made = Request(uuid.uuid4().hex, "local", Completion(SECRET), seed=0, front="websocket")
    return replace(made, **changes)


def end(writer, *events):
    seen = writer.begin(request())
    for event in events:
        writer.see(seen, event)
    return seen


@pytest.fixture
def recorded(writer, redis_url, monkeypatch):
    """Plays a scene on a request's stream, and returns the one record that it left."""
    monkeypatch.setattr(client, "writer", lambda: writer)

    async def play(scene, sent):
        async with aclosing(AsyncClient(redis_url)) as plain:
            recording = InferenceClient(plain)
            async with aclosing(recording.stream(sent)) as stream:
                await anext(stream)
                await scene(stream, Broker(redis_url), recording, sent.id)
            await asyncio.gather(*recording._recorder._readers)

    def record(scene, **changes):
        asyncio.run(play(scene, request(**changes)))
        writer.flush()
        return RequestRecord.objects.get()

    return record


def test_a_finished_request_keeps_every_figure_and_no_text(recorded):
    async def scene(stream, broker, *_):
        with broker.next_request() as claim:
            claim.report(Delta(SECRET, (1, 2, 3, 4, 5)), Done("stop", STATS, SECRET, "w"))
        assert [type(event) async for event in stream] == [Delta, Done]

    record = recorded(scene)
    assert {name: getattr(record, name) for name in asdict(STATS)} == asdict(STATS)
    assert (record.kind, record.front, record.worker) == ("completion", "websocket", "w")
    assert (record.ending, record.passes_per_second) == ("stop", 100)
    assert "secret" not in str(vars(record))


def test_a_client_that_leaves_in_mid_reply_still_gets_its_figures_recorded(recorded):
    async def scene(stream, broker, *_):
        with broker.next_request() as claim:
            claim.report(Delta("a", (1,)))
            await anext(stream)
            await stream.aclose()
            assert not claim.report(Done("cancelled", STATS))

    record = recorded(scene)
    assert (record.ending, record.tokens_per_second) == ("left", 200)


@pytest.mark.parametrize("ending", ["left", "cancelled"])
def test_one_that_ends_in_the_queue_has_only_its_wait(recorded, ending):
    async def scene(stream, _, recording, request_id):
        if ending == "cancelled":
            await recording.cancel(request_id)
            await anext(stream)

    record = recorded(scene)
    assert (record.ending, record.prompt_tokens, record.first_token_ms) == (ending, None, None)
    assert record.queue_ms > 0


def test_a_failure_keeps_its_code_its_workers_model_and_the_tokens_so_far(recorded):
    async def scene(stream, broker, *_):
        broker.announce(WorkerInfo("w", "ready", model="m"))
        with broker.next_request() as claim:
            claim.report(Delta("a", (1, 2)), Failed("out_of_memory", SECRET, "w"))
        [_ async for _ in stream]
        broker.withdraw("w")

    record = recorded(scene)
    assert (record.ending, record.error) == ("error", "out_of_memory")
    assert (record.model, record.worker, record.output_tokens) == ("m", "w", 2)
    assert "secret" not in str(vars(record))


def test_a_request_that_is_refused_is_recorded(recorded):
    assert recorded(lambda *_: asyncio.sleep(0), max_tokens=-1).error == "invalid_request"


@pytest.mark.parametrize(
    ("tools", "pieces", "kept"),
    [
        ((), [], (None, "")),
        ((Tool("read"),), [], (0, "")),
        ((Tool("read"),), [(0, "{", "read"), (0, SECRET), (1, "{}", "edit")], (2, "read")),
        ((Tool("read"),), [(0, "{}", "re\0ad\ud800")], (1, "re")),
    ],
)
def test_a_replys_tool_calls_are_counted_without_their_arguments(writer, tools, pieces, kept):
    seen = writer.begin(request(prompt=Chat((), tools)))
    for piece in pieces:
        writer.see(seen, Delta("", (1,), calls=(CallDelta(*piece),)))
    writer.see(seen, Done("tool_calls", STATS))
    writer.flush()
    record = RequestRecord.objects.get()
    assert ((record.tool_calls, record.tool), "secret" in str(vars(record))) == (kept, False)


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ("claude-cli/2.1.358 (external, cli)", "claude-cli"),
        ("codex_exec/0.177.3 (Debian 12; x86_64)", "codex_exec"),
        ("OpenAI/Python 2.8.1", "OpenAI/Python"),
        ("tool/v2", "tool"),
        ("Mozilla/5.0 (X11; Linux x86_64)", "browser"),
        ("x" * 100, "x" * 40),
        ("=cmd()", ""),
        ("", ""),
    ],
)
def test_a_client_is_named_without_its_version_or_its_system(header, name):
    assert client_name(header) == name


def test_the_token_path_never_touches_the_database(writer, django_assert_num_queries):
    with django_assert_num_queries(0):
        seen = end(writer, Delta("a", (1,)))
        writer.rate(Feedback("local", seen.id, True))
        writer.see(seen, Done("stop", STATS))
    writer.flush()
    assert RequestRecord.objects.get().accepted is True


def test_what_the_database_refuses_is_stored_later_and_counted_once(writer, monkeypatch, caplog):
    def lost_answer(batch):
        store.save(batch)
        raise OperationalError("disk I/O error")

    end(writer, Done("stop", STATS))
    with monkeypatch.context() as patch:
        patch.setattr(writer, "_save", lost_answer)
        writer.flush()
        end(writer, Done("stop", STATS))
        writer.flush()
    end(writer, Done("stop", STATS))
    writer.flush()
    assert caplog.text.count("disk I/O error") == 1
    assert (RequestRecord.objects.count(), samples()["hotloop_output_tokens_total"]) == (3, 15)


def test_a_process_that_stops_records_its_open_requests(writer):
    end(writer, Delta("a", (1, 2)))
    writer.close()
    assert RequestRecord.objects.values_list("ending", "output_tokens").get() == ("left", 2)


def test_a_run_that_is_cancelled_in_the_queue_is_recorded(
    writer, monkeypatch, django_capture_on_commit_callbacks
):
    monkeypatch.setattr(recording_runs, "writer", lambda: writer)
    with django_capture_on_commit_callbacks(execute=True):
        run_id = runs.create("local", SECRET, {"a.py": b""}, RunOptions())
        runs.cancel(run_id)
    writer.flush()
    run = RunRecord.objects.get()
    assert (run.run_id.hex, run.status, run.queue_ms) == (run_id, "cancelled", run.elapsed_ms)


def samples():
    families = text_string_to_metric_families(generate_latest(MetricsCollector()).decode())
    return {
        " ".join([sample.name, *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_add_up_every_writer_and_outlive_retention(writer, redis_url):
    other = Writer(redis_url, store.save)
    end(writer, Done("stop", STATS))
    end(other, Done("length", replace(STATS, first_token_ms=50.0, tokens_per_second=None)))
    end(other, Done("length", replace(STATS, first_token_ms=99_000.0)))
    end(other, Delta("a", (1,)), Failed("worker_lost", ""))
    writer.flush()
    other.flush()
    assert store.delete_some(RequestRecord.objects.last().ended)
    expected = {
        "hotloop_output_tokens_total": 16,
        "hotloop_requests_total stop": 1,
        "hotloop_requests_total length": 2,
        "hotloop_requests_total left": 0,
        "hotloop_errors_total worker_lost": 1,
        "hotloop_first_token_seconds_bucket 0.025": 0,
        "hotloop_first_token_seconds_bucket 0.05": 2,
        "hotloop_first_token_seconds_bucket 60.0": 2,
        "hotloop_first_token_seconds_bucket +Inf": 3,
        "hotloop_first_token_seconds_sum": pytest.approx(99.08),
        "hotloop_tokens_per_second_sum": 400,
        "hotloop_passes_per_second_sum": 300,
        "hotloop_redis_up": 0,
    }
    found = samples()
    assert {name: found[name] for name in expected} == expected
    assert "hotloop_queue_depth" not in found
