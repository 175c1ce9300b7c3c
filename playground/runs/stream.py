"""Keeps runs' latest frames, their workers' heartbeat and reports of outages in Redis.

The frames spare followers from polling the database. A frame comes here once it is stored, or while
its worker waits to store it. So nothing that Redis loses is lost, and nothing here fails with it.
"""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cache
from typing import Any

import redis.asyncio
from django.conf import settings
from redis.backoff import NoBackoff
from redis.retry import Retry

from inference.limits import MAX_REDIS_CONNECTIONS
from playground import limits
from playground.databases import Outage
from playground.runs.frames import Frame

WORKER_KEY = "hotloop:runs:worker"  # any Celery worker renews it
OUTAGE_KEY = "hotloop:runs:outage"


def publish(run_id: str, frames: Sequence[Frame]) -> None:
    key = _key(run_id)
    with suppress(redis.RedisError), _writer().pipeline(transaction=False) as commands:
        for frame in frames:
            fields: Any = {"body": json.dumps(frame.body)}
            commands.xadd(key, fields, _entry(frame.seq), maxlen=limits.RUN_STREAM_FRAMES)
        commands.expire(key, limits.RUN_STREAM_AGE)
        commands.execute()


async def next_frames(run_id: str, after: int) -> list[Frame]:
    """Waits for the frames that follow `after` without a gap, which Redis may never have."""
    while True:
        with suppress(redis.RedisError, TimeoutError):
            if not (entries := await _next_entries(run_id, after)):
                continue
            frames = []
            for seq, (entry, fields) in enumerate(entries, after + 1):
                if entry.decode() != _entry(seq):
                    break
                frames.append(Frame(seq, json.loads(fields[b"body"])))
            if frames:
                return frames
        await asyncio.sleep(limits.FOLLOW_INTERVAL)


def has_frame(run_id: str, seq: int) -> bool:
    with suppress(redis.RedisError):
        return bool(_writer().xrange(_key(run_id), _entry(seq), _entry(seq)))
    return False


def report_outage(outage: Outage) -> None:
    with suppress(redis.RedisError):
        _writer().set(OUTAGE_KEY, outage.value, px=limits.OUTAGE_REPORT_AGE)


def reported_outage() -> Outage | None:
    with suppress(redis.RedisError):
        report: Any = _writer().get(OUTAGE_KEY)
        return Outage(report.decode()) if report else None
    return None


def announce_worker() -> None:
    with suppress(redis.RedisError):
        _writer().set(WORKER_KEY, 1, px=limits.RUN_WORKER_MISSED)


def withdraw_worker() -> None:
    with suppress(redis.RedisError):
        _writer().delete(WORKER_KEY)


async def are_workers_silent() -> bool:
    """Returns whether all Celery workers' heartbeats ceased, though none was told to stop."""
    with suppress(redis.RedisError, TimeoutError):
        async with asyncio.timeout(limits.RUN_STREAM_TIMEOUT):
            left = timedelta(milliseconds=await _reader().pttl(WORKER_KEY))
        return timedelta() < left < limits.RUN_WORKER_MISSED - limits.RUN_WORKER_LEASE
    return False


async def _next_entries(run_id: str, after: int) -> list[tuple[bytes, dict[bytes, bytes]]]:
    async with asyncio.timeout(limits.FOLLOW_WAIT + limits.RUN_STREAM_TIMEOUT):
        streams: Any = await _reader().xread(
            {_key(run_id): _entry(after)}, block=int(limits.FOLLOW_WAIT * 1000)
        )
    return streams[0][1] if streams else []


def _key(run_id: str) -> str:
    return f"hotloop:runs:frames:{run_id}"


def _entry(seq: int) -> str:
    return f"0-{seq + 1}"  # Redis has no entry 0-0


@cache
def _writer() -> redis.Redis:
    return redis.Redis.from_url(
        settings.HOTLOOP.redis_url,
        socket_connect_timeout=limits.RUN_STREAM_TIMEOUT,
        socket_timeout=limits.RUN_STREAM_TIMEOUT,
        retry=Retry(NoBackoff(), 0),
    )


@cache
def _reader() -> redis.asyncio.Redis:
    # No `socket_timeout`: on Python 3.11 it can swallow the cancellation of a follower that left.
    return redis.asyncio.Redis.from_url(
        settings.HOTLOOP.redis_url,
        protocol=2,
        socket_timeout=None,
        max_connections=MAX_REDIS_CONNECTIONS,
    )
