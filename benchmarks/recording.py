"""What recording costs in tokens/s: the same requests through the plain client and ours, in turn.

    python -m benchmarks recording [--model M]

Without a model, a stand-in worker sends 500 tokens at 10,000 a second, which is the most that the
engines reach, and so the worst case. It exits with 1 if recording costs 1% or more.
"""

import argparse
import asyncio
import multiprocessing
import statistics
import subprocess
import tempfile
import time
import uuid
from contextlib import aclosing, contextmanager
from pathlib import Path

from inference.client import AsyncClient
from inference.events import Delta, Done, Stats
from inference.request import Raw, Request
from inference.status import WorkerInfo
from inference.worker.broker import Broker
from playground import limits
from playground.commands.database import prepare_database
from playground.commands.processes.programs import python_environment, worker_command
from playground.config import Config
from tests.playground.stack import ENDLESS
from tests.redis_server import private_redis

DELTAS, DELTA_TOKENS, DELTA_SECONDS = 10, 50, 0.005
STATS = Stats(1, 1, 1e4, 60, 0.9, 900, 800, DELTAS * DELTA_TOKENS, "none", "none", "stand-in")
MODEL_TOKENS = 16
TURN_SECONDS = 1.5
TARGET = 0.01


def stand_in(redis_url):
    broker = Broker(redis_url)
    while True:
        with broker.next_request() as claim:
            if not claim:  # as between turns
                broker.announce(WorkerInfo(broker.identity.id, "ready"))
                continue
            began = time.perf_counter()
            for number in range(1, DELTAS + 1):
                time.sleep(max(0, began + number * DELTA_SECONDS - time.perf_counter()))
                claim.report(Delta("word " * DELTA_TOKENS, tuple(range(DELTA_TOKENS))))
            claim.report(Done("length", STATS))


@contextmanager
def worker(config, model):
    if model:
        process = subprocess.Popen(
            worker_command(config, {"model": model}),
            env=python_environment(),
            stdout=subprocess.DEVNULL,
        )
    else:
        process = multiprocessing.Process(target=stand_in, args=[config.redis_url])
        process.start()
    try:
        yield
    finally:
        process.terminate()


async def turn(client):
    """Returns tokens/s from submission to ending, the CPU time a request, and their count."""
    began, cpu, tokens, count = time.perf_counter(), time.process_time(), 0, 0
    while (seconds := time.perf_counter() - began) < TURN_SECONDS:
        request = Request(uuid.uuid4().hex, "local", Raw(ENDLESS["prefix"]), 0, MODEL_TOKENS)
        *_, done = [event async for event in client.stream(request)]
        tokens, count = tokens + done.stats.output_tokens, count + 1
    await asyncio.sleep(1.2 * limits.RECORD_INTERVAL)  # so that no write falls in the other's turn
    return tokens / seconds, (time.process_time() - cpu) / count, count


async def compare(redis_url, pairs):
    from playground.api.inference_client import InferenceClient

    async with aclosing(AsyncClient(redis_url)) as plain:
        ours = InferenceClient(plain)
        turns = {plain: [], ours: []}
        for pair in range(pairs + 1):
            for client in (plain, ours) if pair % 2 else (ours, plain):
                turns[client].append(await turn(client))
    return turns[plain], turns[ours]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model")
    parser.add_argument("--pairs", type=int, default=30)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, private_redis(Path(folder)) as redis_url:
        config = Config.from_environment(folder)
        prepare_database(config)
        from playground.telemetry.models import RequestRecord

        with worker(config, options.model):
            plain, ours = asyncio.run(compare(redis_url, options.pairs))
        assert RequestRecord.objects.count() == sum(count for *_, count in ours)
    plain, ours = plain[1:], ours[1:]  # the first pair warms up
    for name, turns in (("Plain", plain), ("Recording", ours)):
        speed, cpu, _ = map(statistics.median, zip(*turns, strict=True))
        print(f"{name}: {speed:,.1f} tokens/s, and {cpu * 1000:.2f} ms of CPU a request")
    costs = [1 - with_it[0] / without[0] for without, with_it in zip(plain, ours, strict=True)]
    cost, error = statistics.mean(costs), statistics.stdev(costs) / len(costs) ** 0.5
    print(f"Recording costs {cost:.2%} of tokens/s, with a standard error of {error:.2%}.")
    return 0 if cost < TARGET else 1


if __name__ == "__main__":
    raise SystemExit(main())
