"""Counts the tokens that arrive in each second, in Redis, so that all processes add up."""

import time
from collections.abc import Mapping
from functools import cache
from typing import Any

from redis import Redis

from playground import limits


@cache
def connect(redis_url: str) -> Redis:
    return Redis.from_url(
        redis_url,
        protocol=2,
        socket_timeout=limits.DASHBOARD_REDIS_TIMEOUT,
        socket_connect_timeout=limits.DASHBOARD_REDIS_TIMEOUT,
    )


def add(redis: Redis, tokens_by_second: Mapping[int, int]) -> None:
    with redis.pipeline(transaction=False) as commands:
        for second, tokens in tokens_by_second.items():
            commands.incrby(_key(second), tokens)
            commands.expire(_key(second), 2 * limits.THROUGHPUT_SECONDS)
        commands.execute()


def recent(redis: Redis) -> list[int]:
    """Returns the tokens of each recent second, oldest first.

    It stops at the last second that every process has had the time to report.
    """
    end = int(time.time() - limits.RECORD_INTERVAL)
    counts: Any = redis.mget(
        [_key(second) for second in range(end - limits.THROUGHPUT_SECONDS, end)]
    )
    return [int(count or 0) for count in counts]


def _key(second: int) -> str:
    return f"hotloop:telemetry:tokens:{second}"
