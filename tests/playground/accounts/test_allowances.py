"""One user's requests and sockets, counted by two web processes on one Redis."""

import asyncio
import uuid
from contextlib import AsyncExitStack

import pytest

from inference.errors import InferenceError
from playground import limits
from playground.accounts.rate_limits import RateLimiter


@pytest.fixture
async def servers(redis_url):
    yield (both := [RateLimiter(redis_url), RateLimiter(redis_url)])
    for server in both:
        await server._redis.aclose()


async def test_requests_add_up_over_the_servers(servers, monkeypatch):
    monkeypatch.setattr(limits, "REQUESTS_PER_MINUTE", 5)
    ada = uuid.uuid4().hex
    for server, count in zip(servers, (3, 2), strict=True):
        for _ in range(count):
            server.charge(ada)
            server.charge(None)
        await server._counting
    with pytest.raises(InferenceError, match=r"5 requests within a minute.* again in \d+ s"):
        servers[1].charge(ada)
    servers[1].charge(None)
    servers[1].charge(uuid.uuid4().hex)
    await servers[1]._counting


async def test_sockets_add_up_and_a_closed_one_makes_room(servers, monkeypatch):
    monkeypatch.setattr(limits, "SOCKETS_PER_USER", 1)
    ada = uuid.uuid4().hex
    async with servers[0].socket(ada) as first, servers[1].socket(ada) as second:
        assert (first, "which is the limit" in second) == (None, True)
    async with servers[1].socket(ada) as third, servers[1].socket(None) as local:
        assert (third, local) == (None, None)
        monkeypatch.setattr(limits, "SOCKETS", 2)
        async with servers[1].socket(None) as one_too_many:
            assert "This server has 2 websockets" in one_too_many


async def test_a_burst_of_sockets_holds_the_limit_though_redis_gives_no_answer(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(limits, "SOCKETS_PER_USER", 3)
    alone = RateLimiter(f"unix://{tmp_path}/absent")
    for _ in range(2):
        async with AsyncExitStack() as held:
            burst = (held.enter_async_context(alone.socket("ada")) for _ in range(30))
            assert (await asyncio.gather(*burst)).count(None) == 3
