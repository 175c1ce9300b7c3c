"""Named to run last, when most of its minute has gone by."""

import time

import pytest

from tests.playground.stack import wait_for


@pytest.mark.parametrize("way", ["socket", "lsp", "openai"])
def test_a_client_that_was_idle_for_a_minute_still_works(steered, model, way):
    time.sleep(max(steered.idle.since + 62 - time.monotonic(), 0))
    model.says(" 1", after="" if way == "openai" else "x =")
    assert steered.idle.asks[way]() == " 1"


def test_a_stranger_who_shows_no_key_is_not_kept_waiting_for(steered):
    stranger = steered.idle.stranger
    assert stranger.next(None)["code"] == "unauthorized"
    wait_for(lambda: stranger.socket.close_code == 4401, "its socket to close")
