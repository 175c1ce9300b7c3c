"""A bad frame gets an error that names the cause, and the socket stays open."""

import json
import socket
from contextlib import suppress

import pytest
from websockets.exceptions import ConnectionClosed

from playground import limits
from tests.playground.stack import PATIENCE, wait_for

COMPLETE = {"type": "complete", "prefix": "x = "}
USER = {"role": "user", "content": "Hello"}


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        pytest.param("{", "not JSON", id="cut short"),
        pytest.param("", "not JSON", id="empty"),
        pytest.param("[1]", "must be a JSON object", id="a list"),
        pytest.param(b'{"type": "cancel", "id": 1}', "binary", id="binary"),
        pytest.param("[" * 200_000, "nested too deeply", id="deep"),
        pytest.param('{"id": ' + "9" * 5000 + "}", "too many digits", id="a long number"),
    ],
)
def test_a_frame_that_is_no_json_object(api, message, cause):
    api.socket.send(message)
    [error] = api.finish(None)
    assert error["code"] == "invalid_frame"
    assert cause in error["message"]
    api.assert_works_and_is_quiet()


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ({}, "type is missing"),
        ({"type": "compete"}, "type is 'compete', and must be one of: complete, chat, edit, "),
        ({"type": ["chat"]}, "type is ['chat']"),
        ({"type": "complete"}, "prefix is required."),
        ({"type": "complete", "prefix": 3}, "prefix must be a string."),
        ({"type": "complete", "prefix": "a\ud83d"}, "prefix has half of a surrogate pair"),
        ({**COMPLETE, "\udc00": 1}, "half of a surrogate pair"),
        ({**COMPLETE, "max_token": 5}, "max_token is not a known field."),
        ({**COMPLETE, "max_tokens": "5"}, "max_tokens must be a whole number."),
        ({**COMPLETE, "max_tokens": True}, "max_tokens must be a whole number."),
        (
            {**COMPLETE, "max_tokens": -1},
            "max_tokens must be 0, which only warms the cache, or more.",
        ),
        ({**COMPLETE, "temperature": float("nan")}, "temperature must be a finite number."),
        ({**COMPLETE, "temperature": 10**400}, "temperature must be"),
        ({**COMPLETE, "temperature": -1}, "temperature must be from 0"),
        ({**COMPLETE, "top_p": float("inf")}, "top_p must be a finite number."),
        ({**COMPLETE, "seed": -1}, "seed must be at least 0."),
        ({**COMPLETE, "stop": ["a", 1]}, "stop[1] must be a string."),
        ({**COMPLETE, "stop": ""}, "A stop string must have"),
        ({**COMPLETE, "context": [{"path": "a.py"}]}, "context[0].text is required."),
        ({"type": "chat", "messages": "Hello"}, "messages must be a list."),
        ({"type": "chat", "messages": []}, "at least one message"),
        ({"type": "chat", "messages": [USER, "Hi"]}, "messages[1] must be an object."),
        ({"type": "chat", "messages": [{**USER, "role": "cat"}]}, "messages[0].role must be 'sy"),
        ({"type": "edit", "text": "x"}, "instruction is required."),
        ({"type": "edit", "text": "x", "instruction": " "}, "An edit needs an instruction."),
        ({"type": "run", "task": "Write it."}, "files is required, unless"),
        ({"type": "run", "task": "Write it.", "workspace": 1}, "workspace must be a string."),
        ({"type": "follow", "after": 0}, "run is required."),
        ({"type": "follow", "run": "a", "after": -2}, "after must be at least -1."),
        ({"type": "cancel", "prefix": ""}, "prefix is not a known field."),
    ],
)
def test_a_bad_field_is_named_under_the_frames_id(api, frame, message):
    [error] = api.ask(frame)
    assert (error["type"], error["code"]) == ("error", "invalid_request")
    assert message in error["message"]


@pytest.mark.parametrize("frame_id", [None, "", "x" * 129, 1.5, True, [], 2**53], ids=str)
def test_a_bad_id(api, frame_id):
    api.send(COMPLETE, id=frame_id)
    [error] = api.finish(None)
    assert error["message"].startswith("id must be")


@pytest.mark.parametrize("field", ["max_tokens", "top_k"])
def test_a_huge_count_means_no_limit(api, field):
    frame = {**COMPLETE, "temperature": 0.1, "seed": 1, "stop": list("0123456789 \n[")}
    assert api.ask(frame, **{field: 10**30})[-1]["type"] == "done"


@pytest.mark.parametrize("id_first", [True, False])
def test_an_oversized_frame_is_answered_under_its_id(api, id_first):
    fields = [("id", "big"), ("type", "complete"), ("prefix", "é" * (limits.FRAME_BYTES // 2))]
    api.socket.send(json.dumps(dict(fields if id_first else fields[::-1]), ensure_ascii=False))
    [error] = api.finish("big")
    assert error["code"] == "frame_too_large"
    assert f"{limits.FRAME_BYTES:,}" in error["message"]
    api.assert_works_and_is_quiet()


def test_a_frame_too_large_to_read_closes_only_its_socket(stack, api):
    with stack.client() as other, pytest.raises(ConnectionClosed):  # noqa: PT012
        other.socket.send("x" * (limits.FATAL_FRAME_BYTES + 1))
        other.socket.recv(PATIENCE)
    api.assert_works_and_is_quiet()


def test_a_burst_of_frames_is_slowed_and_answered_in_order(api):
    ids = list(range(10 * limits.UNHANDLED_FRAMES))
    for frame_id in ids:
        api.send({}, id=frame_id)
    assert [json.loads(api.socket.recv(PATIENCE))["id"] for _ in ids] == ids


def test_a_client_that_never_reads_is_dropped(stack, api):
    host, port = stack.address.split(":")
    frame = json.dumps({"id": "🚀" * 128}, ensure_ascii=False).encode()  # its error is far longer
    unmasked = b"\x81\xfe" + len(frame).to_bytes(2) + bytes(4) + frame
    with socket.create_connection((host, int(port))) as deaf:
        deaf.sendall(
            f"GET /ws/v1/ HTTP/1.1\r\nHost: {stack.address}\r\nUpgrade: websocket\r\n"
            "Connection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
            f"Sec-WebSocket-Key: {'A' * 22}==\r\n\r\n".encode()
        )
        assert b" 101 " in deaf.recv(4096)
        with suppress(ConnectionError):
            deaf.sendall(unmasked * 12_000)
        wait_for(lambda: "client had stopped reading" in stack.output, "the drop")
    api.assert_works_and_is_quiet()
