"""Named to run last, when most of its minute has gone by."""

import json
import time
from contextlib import ExitStack

import pytest

from tests.playground.api.ways import objects_of, posting, said
from tests.playground.stack import wait_for


def test_a_stream_is_kept_alive_while_its_prompt_is_read_or_waits(steered, model):
    asked = {
        "/v1/chat/completions": ({"messages": said("Hello")}, "chat.completion.chunk"),
        "/v1/messages": ({"messages": said("Hello")}, "ping"),
        "/v1/responses": ({"input": "Hello"}, "response.in_progress"),
    }
    model.says("Z")
    model.stalled = True
    with ExitStack() as opened:
        opened.callback(setattr, model, "stalled", False)
        connections = [
            opened.enter_context(posting(steered, path, body | {"stream": True}))
            for path, (body, _) in asked.items()
        ]
        streams = [objects_of(connection.getresponse()) for connection in connections]
        for stream, (_, kind) in zip(streams, asked.values(), strict=True):
            assert any(kind in event.values() for event in stream)
        model.stalled = False
        assert all('"Z"' in json.dumps(list(stream)) for stream in streams)


@pytest.mark.parametrize("way", ["socket", "lsp", "openai"])
def test_a_client_that_was_idle_for_a_minute_still_works(steered, model, way):
    time.sleep(max(steered.idle.since + 62 - time.monotonic(), 0))
    model.says(" 1", after="" if way == "openai" else "x =")
    assert steered.idle.asks[way]() == " 1"


def test_a_stranger_who_shows_no_key_is_not_kept_waiting_for(steered):
    stranger = steered.idle.stranger
    assert stranger.next(None)["code"] == "unauthorized"
    wait_for(lambda: stranger.socket.close_code == 4401, "its socket to close")
