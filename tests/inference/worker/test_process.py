"""`python -m inference.worker`, as a user or a supervisor runs it."""

import signal
import time

import pytest

from inference.errors import InferenceError
from inference.request import Chat, Message
from inference.worker.options import Options
from inference.worker.process import Worker
from tests.inference.seeded import SMOLLM, edit_json
from tests.inference.worker.processes import request


def test_a_real_model_answers_a_request_made_while_it_loads(start_worker, own_redis, client):
    question = Chat((Message("user", "What is the capital of France? Answer in one sentence."),))
    stream = client.stream(request(question))
    next(stream)
    start_worker(own_redis, SMOLLM)
    *deltas, done = stream
    assert "Paris" in "".join(delta.text for delta in deltas)
    assert (done.finish_reason, done.stats.model) == ("stop", SMOLLM)
    [worker] = client.workers()
    assert (worker.state, worker.engine, worker.context) == ("ready", "torch", 8192)
    assert not worker.fill_in_middle
    assert worker.memory_bytes > 135e6 * 2
    assert worker.read_ceiling > 0


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_while_loading(start_endless, own_redis, client, stop):
    worker = start_endless(own_redis)
    while not (workers := client.workers()) and worker.poll() is None:
        time.sleep(0.01)
    assert workers[0].state == "loading"
    worker.send_signal(stop)
    assert (worker.wait(), worker.stderr.read(), client.workers()) == (0, "", [])


def assert_refuses(worker, problem):
    message = worker.stderr.read()
    assert worker.wait() == 2
    assert problem in message
    assert message.count("\n") == 1


def test_a_failed_start_is_one_plain_message(start_worker, own_redis, client):
    assert_refuses(start_worker(own_redis, "./absent"), "There is no folder './absent'")
    assert client.workers() == []


@pytest.mark.parametrize(
    ("config", "device", "problem"),
    [
        ({}, "cuda:99", "There is no device cuda:99"),
        ({"architectures": ["GPT2LMHeadModel"]}, "cpu", "GPT2LMHeadModel"),
        ({"vocab_size": 10**12}, "cpu", "GB is free"),
    ],
)
def test_other_starts_fail_in_the_same_way(own_redis, client, coder_copy, config, device, problem):
    edit_json(coder_copy / "config.json", **config)
    with pytest.raises(InferenceError, match=problem) as raised:
        Worker(Options(own_redis, str(coder_copy), device)).run()
    assert raised.value.code != "device_fault"  # which alone has another exit status
    assert "\n" not in str(raised.value)
    assert client.workers() == []


def test_a_start_without_redis(start_worker, tmp_path):
    assert_refuses(start_worker(f"unix://{tmp_path}/absent", SMOLLM), "can't use Redis")
    assert_refuses(start_worker("not a URL", SMOLLM), "URL is not valid")
