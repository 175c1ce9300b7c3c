"""Each limit is checked before the work that it limits."""

import asyncio
import json
import re
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playground import limits
from playground.parsing import json_size
from playground.parsing.json_size import JsonSize
from playground.parsing.reading import without_blocking
from tests.playground.api import oversized
from tests.playground.api.ways import post, said
from tests.playground.stack import PATIENCE
from tests.playground.workspaces.visitor import Visitor

STRANGER = {"Origin": "https://example.com"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
TOOLS = [{"type": "function", "name": f"t{number}"} for number in range(500)]


@pytest.fixture
def growth(steered):
    """A function for how far the web process has risen, in MB. Each fault here took over 100."""
    web = steered.web
    Path(f"/proc/{web.pid}/clear_refs").write_text("5")  # which forgets the peak so far
    before, status = web.memory_info().rss, Path(f"/proc/{web.pid}/status")
    return lambda: (int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) * 1024 - before) / 1e6


def namespace(name, description=""):
    return {"type": "namespace", "name": name, "description": description, "tools": TOOLS}


def test_a_body_is_refused_before_it_is_built(steered, growth):
    # An item that is no object would be named instead, if the items were read before the count.
    for path, body, words in [
        ("/infill", {"input_prefix": "", "input_extra": [{"text": ""}] * 400_000}, "many parts"),
        ("/infill", {"input_prefix": "", "input_extra": [0] * 257}, "257 context files"),
        ("/v1/chat/completions", {"stop": [300] * 1_500_000}, "many parts"),
        ("/v1/chat/completions", {"messages": [0] * 4097}, "4,097 messages"),
        ("/v1/chat/completions", {"messages": said("Hi"), "tools": [0] * 513}, "513 tools"),
        ("/v1/messages", {"messages": [0] * 4097}, "4,097 messages"),
        ("/v1/messages", dict.fromkeys(range(100_000), 1), "100,000 fields"),
        ("/v1/messages", dict.fromkeys(range(2000), 1), "fields are unknown"),
        ("/v1/responses", {"input": [0] * 4097}, "4,097 messages"),
        ("/v1/responses", {"tools": [namespace("a"), namespace("b")]}, "1,000 tools"),
        ("/v1/responses", {"tools": [namespace("a", "x" * 10**6)]}, "characters, and the limit"),
    ]:
        status, text = post(steered, path, body)
        assert (status, words in text) == (400, True), (path, text)
    assert post(steered, "/infill", bytes(10 * limits.BODY_BYTES))[0] == 413
    with steered.client() as client:
        [error] = client.ask({"type": "chat", "messages": [{}] * 2_000_000})
        assert (error["code"], "many parts" in error["message"]) == ("invalid_request", True)
    assert growth() < 70


def test_a_form_or_an_upload_is_refused_before_it_is_parsed(steered, growth):
    for path, body, words in [
        ("/login", b"a=1&" * 600_000, "the limit is 1 MiB"),
        ("/login", b"a=1&" * 1000, "1,001 fields"),
        ("/login?" + "a&" * 1000, b"", "1,001 fields"),
        ("/workspaces/", iter([bytes(limits.MIB)] * 33), "the limit is 32 MiB"),  # in chunks
    ]:
        with oversized.http_connection(steered) as line:
            line.request("POST", path, body, FORM)
            response = line.getresponse()
            assert (response.status, words in response.read().decode()) == (413, True)
    with oversized.http_connection(steered) as line:  # none of this body is sent
        line.request("POST", "/workspaces/import", headers={"Content-Length": str(5 << 30)})
        assert line.getresponse().status == 413

    visitor = Visitor(steered)
    archive = oversized.zip_directory(["a"] * 1_000_000, stated=1)
    assert "more than 200,000 files" in visitor.send_zip(archive)["message"]
    listing = b'{"files": [%s]}' % b",".join([b'["a",0]'] * 1_000_000)
    assert "more than 200,000 files" in visitor.refusal("POST", "sift", listing)["message"]
    assert growth() < 70


def test_unfinished_frames_are_not_held_in_memory(steered, growth):
    size = 7 * limits.MIB
    with ExitStack() as held:
        senders = [STRANGER] * 8 + [{}] * 8
        sockets = [held.enter_context(oversized.raw_websocket(steered, h)) for h in senders]
        for socket in sockets:
            with suppress(ConnectionError):  # a stranger has only so long
                socket.sendall(oversized.frame_header(size) + b" " * (size - 2))
        sockets[-1].sendall(b"{}")
        assert "type is missing" in oversized.next_text(sockets[-1])
        assert growth() < 40


def test_a_stranger_may_send_a_large_frame_only_behind_a_key(steered):
    large = {"type": "complete", "prefix": "x = 1\n" * 100_000, "max_tokens": 1}
    with steered.client(additional_headers=STRANGER) as client:
        assert client.ask(large)[0]["code"] == "unauthorized"
    with oversized.raw_websocket(steered, STRANGER) as socket, suppress(ConnectionError):
        socket.sendall(oversized.frame_header(60 * limits.MIB))
        assert socket.recv(4096) == b""  # dropped, and not after ten seconds with an error

    frames = [{"type": "auth", "key": steered.key("create", "hasty")}, large | {"id": 1, "x": 1}]
    texts = [json.dumps(frame).encode() for frame in frames]
    with oversized.raw_websocket(steered, STRANGER) as socket:
        socket.sendall(b"".join(oversized.frame_header(len(text)) + text for text in texts))
        assert "x is not a known field" in oversized.next_text(socket)
    steered.key("revoke", "hasty")


async def test_the_event_loop_goes_on_while_a_large_body_is_parsed():
    turned = threading.Event()
    asyncio.get_running_loop().call_soon(turned.set)
    assert not await without_blocking(turned.is_set, json.dumps({"prefix": "f(a, b)" * 20_000}))
    assert await without_blocking(lambda: turned.wait(PATIENCE), json.dumps([{}] * 10_000))


tricky = st.text('"\\,[{é', max_size=6)
values = st.recursive(tricky | st.integers(), lambda v: st.lists(v) | st.dictionaries(tricky, v))


def size_of(value):
    if not isinstance(value, list | dict):
        return int(isinstance(value, str)), 0
    inner = [*map(size_of, [*value, *value.values()] if isinstance(value, dict) else value)]
    return 1 + sum(n for n, _ in inner), max(len(value) - 1, 0) + sum(v for _, v in inner)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(values, st.integers(1, 5))
def test_json_is_measured_exactly_wherever_its_pieces_end(value, step):
    (nodes, commas), text = size_of(value), json.dumps(value, ensure_ascii=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_size, "STEP", step)
        for form in (text, text.encode()):
            assert JsonSize(nodes, commas).holds(form)
            assert not JsonSize(nodes - 1, commas).holds(form)
            assert not JsonSize(nodes, commas - 1).holds(form)
