"""The Python client."""

import asyncio
import dataclasses
import inspect
import json
import subprocess
import sys
import threading

import pytest
from websockets.sync.server import serve

import hotloop
from hotloop import AsyncClient, Client, Delta, Done, HotloopError, Queued, RunDone
from inference import events
from playground import limits
from playground.api.websocket.frames import RunFrame
from tests.playground.projects import PASSING
from tests.playground.stack import ROOT, wait_for


@pytest.fixture
def client(steered):
    with Client(steered.url) as opened:
        yield opened


def test_it_imports_nothing_heavy():
    code = "import sys, hotloop; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "websockets" in loaded
    assert not {"torch", "django", "pydantic", "inference", "playground"} & set(loaded)


def test_its_stats_are_the_servers():
    ours, theirs = (
        {field.name: field.type for field in dataclasses.fields(module.Stats)}
        for module in (hotloop, events)
    )
    assert ours == theirs


def test_a_stream_has_typed_replies_and_can_be_rated(client, model, steered):
    model.says("Hi")
    stream = client.chat("Hello")
    assert list(map(type, stream)) == [Queued, Delta, Delta, Delta, Done]
    assert (stream.text(), stream.wait().stats.output_tokens) == ("Hi", 3)
    stream.feedback(accepted=True)
    wait_for(lambda: steered.last_records(1) == [("websocket", True)], "the record")


def test_an_error_is_raised_and_the_client_goes_on(client, model):
    for bad, code in (
        (client.complete("x", top_p=2), "invalid_request"),
        (client.complete("x" * limits.FRAME_BYTES), "frame_too_large"),
    ):
        with pytest.raises(HotloopError) as raised:
            bad.text()
        assert raised.value.code == code
    model.says("b = 1\n```")
    assert client.edit("a = 1\n", "Rename a to b.").text() == "b = 1\n"


def test_leaving_the_loop_stops_the_work(client, model):
    model.says("Hi", then="waits")
    stream = client.chat("Hello")
    for reply in stream:
        if isinstance(reply, Delta):
            break
    assert stream.wait().finish_reason == "cancelled"


def test_a_run_can_be_followed(client):
    queued, *rest = client.run(PASSING)
    assert isinstance(rest[-1], RunDone)
    assert rest[-1].status == "already_passing"
    assert list(client.follow(queued.run, after=0)) == rest


def test_a_run_takes_every_field_of_the_servers(client):
    assert set(inspect.signature(client.run).parameters) == RunFrame.model_fields.keys() - {"id"}
    with pytest.raises(HotloopError, match="this one has both"):
        client.run(PASSING, workspace="any").wait()


def test_it_passes_over_what_a_later_version_may_add():
    stats = dict.fromkeys((field.name for field in dataclasses.fields(hotloop.Stats)), 0)
    ending = {"finish_reason": "new", "notice": None, "status": "new", "stats": stats | {"new": 1}}

    def later_server(socket):
        asked = {"id": json.loads(socket.recv())["id"], "seq": 0}
        for frame in (
            {"type": "new"},
            {"type": "new", **asked},
            {"type": "done", **asked, **ending},
        ):
            socket.send(json.dumps(frame))
        list(socket)

    with serve(later_server, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with Client(f"http://127.0.0.1:{server.socket.getsockname()[1]}") as client:
            [done] = client.chat("Hello")
    assert (type(done), done.finish_reason) == (Done, "new")


async def test_many_requests_share_the_async_client(steered, model):
    model.says("0123456789")
    async with AsyncClient(f"{steered.url}/v1") as client:
        texts = await asyncio.gather(*(client.chat("Hi", max_tokens=n).text() for n in range(10)))
    assert texts == ["0123456789"[:n] for n in range(10)]


async def test_closing_ends_what_is_open_and_the_next_request_connects_again(steered, model):
    model.says("", then="waits")
    async with AsyncClient(steered.url) as client:
        stream = client.chat("Hello")
        await asyncio.to_thread(wait_for, lambda: model.busy, "the work to start")
        await client.close()
        with pytest.raises(HotloopError, match="closed before"):
            await stream.wait()
        model.says("Hi")
        assert await client.chat("Hello").text() == "Hi"
