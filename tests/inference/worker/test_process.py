"""`python -m inference.worker`, as a user or a supervisor runs it."""

import os
import signal
import subprocess
import sys
import time
import uuid

import pytest
import redis

from inference.client import Client
from inference.events import Delta, Done
from inference.request import Chat, Message, Raw, Request
from inference.transport import keys
from tests.inference.seeded import SMOLLM, edit_json

CODE = Raw("def area(radius):")
ENDLESS = 190_000


def request(prompt=CODE, **options):
    return Request(uuid.uuid4().hex, "owner", prompt, seed=0, **options)


def begin_endless_reply(client):
    sent = request(max_tokens=ENDLESS)
    stream = client.stream(sent)
    next(stream)
    assert isinstance(next(stream), Delta)
    return sent.id, stream


def last(stream):
    *_, ending = stream
    return ending


@pytest.fixture
def start_worker():
    started = []

    def start(redis_url, model, *options):
        command = ["-m", "inference.worker", "--model", str(model), "--device", "cpu", *options]
        process = subprocess.Popen(
            [sys.executable, *command],
            env=os.environ | {"REDIS_URL": redis_url, "OMP_NUM_THREADS": "1"},
            stderr=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stderr.close()


@pytest.fixture
def start_endless(start_worker, endless_folder):
    return lambda redis_url: start_worker(redis_url, endless_folder, "--context", "200000")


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


def test_cancelling_or_leaving_frees_the_worker(start_endless, own_redis, client):
    start_endless(own_redis)
    request_id, stream = begin_endless_reply(client)
    client.cancel(request_id)
    assert last(stream).finish_reason == "cancelled"
    _, stream = begin_endless_reply(client)
    stream.close()
    assert last(client.stream(request(max_tokens=2))).finish_reason == "length"


def test_sigterm_tells_the_client_and_leaves_the_queue(start_endless, own_redis, client):
    worker = start_endless(own_redis)
    _, running = begin_endless_reply(client)
    waiting = client.stream(request(max_tokens=2))
    next(waiting)
    worker.terminate()
    assert "was stopped" in last(running).message
    assert (worker.wait(), worker.stderr.read(), client.workers()) == (0, "", [])
    start_endless(own_redis)
    assert isinstance(last(waiting), Done)


def test_ctrl_c_while_loading(start_endless, own_redis, client):
    worker = start_endless(own_redis)
    while not (workers := client.workers()) and worker.poll() is None:
        time.sleep(0.01)
    assert workers[0].state == "loading"
    worker.send_signal(signal.SIGINT)
    assert (worker.wait(), worker.stderr.read(), client.workers()) == (0, "", [])


def test_a_killed_worker_fails_its_reply(start_endless, own_redis, client):
    worker = start_endless(own_redis)
    request_id, stream = begin_endless_reply(client)
    worker.kill()
    worker.wait()
    with redis.Redis.from_url(own_redis) as server:  # as if its lease had run out already
        server.hset(keys.request(request_id), "claimed_until", 0)
    ending = last(stream)
    assert (ending.code, "died" in ending.message) == ("worker_lost", True)


def test_the_worker_outlives_redis(start_endless, start_redis):
    with start_redis() as url:
        start_endless(url)
        client = Client(url)
        _, stream = begin_endless_reply(client)
    with client:
        assert last(stream).code == "unavailable"
        with start_redis():
            assert last(client.stream(request(max_tokens=2))).finish_reason == "length"


def assert_refuses(worker, problem):
    message = worker.stderr.read()
    assert worker.wait() == 2
    assert problem in message
    assert message.count("\n") == 1


@pytest.mark.parametrize(
    ("config", "options", "problem"),
    [
        ({}, ["--model", "./absent"], "There is no folder './absent'"),
        ({}, ["--device", "cuda:99"], "There is no device cuda:99"),
        ({"architectures": ["GPT2LMHeadModel"]}, [], "GPT2LMHeadModel"),
        ({"vocab_size": 10**12}, [], "GB is free"),
    ],
)
def test_a_failed_start_is_one_plain_message(
    start_worker, own_redis, client, coder_copy, config, options, problem
):
    edit_json(coder_copy / "config.json", **config)
    assert_refuses(start_worker(own_redis, coder_copy, *options), problem)
    assert client.workers() == []


def test_a_start_without_redis(start_worker, tmp_path):
    assert_refuses(start_worker(f"unix://{tmp_path}/absent", SMOLLM), "can't use Redis")
    assert_refuses(start_worker("not a URL", SMOLLM), "URL is not valid")
