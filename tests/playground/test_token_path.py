"""The web server at a GPU's rate of tokens. No CPU is that fast, so the test is the worker."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.sync.client import connect

from inference.events import Delta, Failed
from inference.worker.link import Link
from playground.launcher.listener import listen, local_url
from playground.launcher.programs import python_command, python_environment
from playground.launcher.redis_server import private_redis
from tests.playground.stack import PATIENCE, Client, text_of

BATCHES, BATCH_TOKENS, BATCH_SECONDS = 600, 50, 0.005  # 10,000 tokens/s for three seconds


@pytest.fixture
def server(tmp_path):
    """The web server alone, as its URL and that of its Redis."""
    with private_redis(tmp_path) as redis_url, listen("127.0.0.1", 0) as listener:
        settings = {"DJANGO_SETTINGS_MODULE": "playground.settings", "REDIS_URL": redis_url}
        process = subprocess.Popen(
            python_command("playground.server", str(listener.fileno())),
            env={**python_environment(), **settings},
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
    with Link(redis_url).next_request() as claim:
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
