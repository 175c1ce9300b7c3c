"""The web server at a GPU's rate of tokens. No CPU is that fast, so the test is the worker."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.sync.client import connect

from inference.events import Delta, Failed
from inference.worker.broker import Broker
from playground import limits
from playground.commands.listener import listen, local_url
from playground.commands.processes.programs import python_command, python_environment
from tests.playground import fast_run
from tests.playground.databases import database_environment
from tests.playground.projects import PASSING, follow, run_on
from tests.playground.stack import PATIENCE, Client, hotloop, text_of
from tests.redis_server import private_redis

BATCHES, BATCH_TOKENS, BATCH_SECONDS = 600, 50, 0.005  # 10,000 tokens/s for three seconds


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The web server alone, as its URL and that of its Redis."""
    with private_redis(tmp_path) as redis_url, listen("127.0.0.1", 0) as listener:
        monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "playground.settings")
        monkeypatch.setenv("HOTLOOP_DATA_DIR", str(tmp_path))
        monkeypatch.setenv(*database_environment(tmp_path).popitem())
        process = subprocess.Popen(
            python_command("playground.commands.web", str(listener.fileno())),
            env=python_environment(),
            pass_fds=[listener.fileno()],
        )
        try:
            yield local_url(listener).replace("http", "ws"), redis_url
        finally:
            process.terminate()
            process.wait(PATIENCE)


def batch_text(number):
    return f"{number} naïve 漢 🚀\n" * 10


def write_reply(redis_url):
    with Broker(redis_url).next_request() as claim:
        start = time.monotonic()
        for number in range(BATCHES):
            time.sleep(max(0, start + number * BATCH_SECONDS - time.monotonic()))
            claim.report(Delta(batch_text(number), tuple(range(BATCH_TOKENS))))
        claim.report(Failed("the_end", "An ending that needs no figures."))


def test_no_token_is_lost_or_out_of_order(server):
    url, redis_url = server
    with connect(f"{url}/ws/v1/", proxy=None, open_timeout=PATIENCE) as socket:
        client = Client(socket)
        client.send({"type": "complete", "id": 1, "prefix": ""})
        queued = client.next(1)
        assert queued["type"] == "queued"
        with ThreadPoolExecutor() as pool:
            writing = pool.submit(write_reply, redis_url)
            _, *deltas, ending = client.finish(1, [queued])
            writing.result()

    assert ending["code"] == "the_end"
    assert text_of(deltas) == "".join(map(batch_text, range(BATCHES)))
    assert sum(delta["tokens"] for delta in deltas) == BATCHES * BATCH_TOKENS


def test_a_run_loses_none_either_and_is_replayed_at_a_slow_readers_pace(server):
    assert hotloop("migrate").returncode == 0
    url = f"{server[0]}/ws/v1/"
    with connect(url, proxy=None, open_timeout=PATIENCE, max_queue=1) as socket:
        client = Client(socket)
        client.send(run_on(PASSING), id="asked")
        queued = client.next("asked")
        command = python_command(fast_run.__name__, queued["run"])
        with subprocess.Popen(command, env=python_environment()):
            live = client.finish("asked", [queued])

        client.send(follow(queued["run"]), id="asked")
        time.sleep(1)  # without reading
        assert client.finish("asked") == live

    tokens = fast_run.REPLIES * fast_run.REPLY_TOKENS
    assert text_of(live) == "".join(map(fast_run.token_text, range(tokens)))
    assert sum(frame["tokens"] for frame in live if frame["type"] == "delta") == tokens
    assert sum(len(frame.get("diff", "")) for frame in live) > 4 * limits.UNREAD_BYTES
