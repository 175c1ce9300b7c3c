"""Limits each user's requests and websockets, counting in Redis for all the web processes.

Without Redis, a process counts only its own sockets. Nothing could be generated then anyway.
"""

import asyncio
import math
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache

from django.conf import settings
from redis import RedisError
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.client import Pipeline

from inference.errors import InferenceError
from playground import limits

MINUTE = 60


class RateLimiter:
    """Counts by `name`, a `Visitor.rate_limit_key`. None, the local user's, has no limits."""

    def __init__(self, redis_url: str) -> None:
        # A rush of sockets waits for a connection, where the usual pool would fail.
        pool = BlockingConnectionPool.from_url(redis_url, protocol=2, socket_timeout=None)
        self._redis = Redis.from_pool(pool)
        self._blocked_until: dict[str, float] = {}  # until when, on this process's clock
        self._uncounted: dict[str, int] = {}
        self._counting: asyncio.Task[None] | None = None
        self._sockets = 0
        self._sockets_of = Counter[str | None]()

    def charge(self, name: str | None) -> None:
        """Counts a request in the background, so no token waits. Raises if over the limit."""
        if name is None:
            return
        if (seconds := self._blocked_until.get(name, 0) - time.monotonic()) > 0:
            raise InferenceError(
                "rate_limited",
                f"You have made {limits.REQUESTS_PER_MINUTE:,} requests within a minute, which is "
                f"the limit. Try again in {math.ceil(seconds)} s.",
            )
        self._uncounted[name] = self._uncounted.get(name, 0) + 1
        if not self._counting or self._counting.done():
            self._counting = asyncio.create_task(self._count())

    @asynccontextmanager
    async def socket(self, name: str | None) -> AsyncIterator[str | None]:
        """Holds a slot for a websocket. Yields None, or a sentence on why there is no slot."""
        most = limits.SOCKETS_PER_USER
        too_many = f"You have {most:,} websockets open, which is the limit. Close one."
        if self._sockets >= limits.SOCKETS:
            yield f"This server has {limits.SOCKETS:,} websockets open, which is the limit."
            return
        if name is not None and self._sockets_of[name] >= most:  # a burst outruns Redis's answers
            yield too_many
            return
        self._sockets += 1
        self._sockets_of[name] += 1
        try:
            if name is None:
                yield None
            else:
                async with self._lease(f"hotloop:sockets:{name}") as held:
                    yield too_many if held > most else None
        finally:
            self._sockets -= 1
            self._sockets_of[name] -= 1
            if not self._sockets_of[name]:
                del self._sockets_of[name]

    async def _count(self) -> None:
        while self._uncounted:
            await asyncio.sleep(limits.COUNT_INTERVAL)
            counts, self._uncounted = self._uncounted, {}
            commands = self._redis.pipeline()
            for name, count in counts.items():
                key = f"hotloop:requests:{name}"
                commands.set(key, 0, ex=MINUTE, nx=True)
                commands.incrby(key, count)
                commands.pttl(key)
            if results := await _execute(commands):
                now = time.monotonic()
                self._blocked_until = {
                    name: until for name, until in self._blocked_until.items() if until > now
                }
                for name, total, left_ms in zip(counts, results[1::3], results[2::3], strict=True):
                    if total >= limits.REQUESTS_PER_MINUTE:
                        self._blocked_until[name] = now + left_ms / 1000

    @asynccontextmanager
    async def _lease(self, key: str) -> AsyncIterator[int]:
        """Holds a lease, and yields how many are held. The leases of a killed process expire."""
        member, seconds = uuid.uuid4().hex, limits.SOCKET_LEASE

        async def renew() -> int:
            commands = self._redis.pipeline()
            commands.zremrangebyscore(key, 0, time.time())
            commands.zadd(key, {member: time.time() + seconds})
            commands.expire(key, seconds)
            commands.zcard(key)
            return (await _execute(commands) or [0])[-1]

        async def keep() -> None:
            while True:
                await asyncio.sleep(seconds / 3)
                await renew()

        keeping = asyncio.create_task(keep())
        try:
            yield await renew()
        finally:
            keeping.cancel()
            commands = self._redis.pipeline()
            commands.zrem(key, member)
            await _execute(commands)


@cache
def rate_limiter() -> RateLimiter:
    return RateLimiter(settings.HOTLOOP.redis_url)


async def _execute(commands: Pipeline) -> list[int]:
    """Returns the results of the commands, or an empty list if Redis gave none."""
    with suppress(RedisError, TimeoutError):
        async with asyncio.timeout(limits.COUNT_TIMEOUT):
            return await commands.execute()
    return []
