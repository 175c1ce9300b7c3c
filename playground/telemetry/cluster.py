"""Reads the present state of the inference workers and their queues from Redis."""

from dataclasses import dataclass
from typing import Any

from django.conf import settings
from redis import Redis, RedisError

from inference.limits import WORKER_LEASE
from inference.status import WorkerInfo
from inference.transport import codec, keys
from playground import limits
from playground.telemetry.recording import throughput


@dataclass(frozen=True)
class Heartbeat:
    worker: WorkerInfo
    age_ms: float

    @property
    def is_late(self) -> bool:
        return self.age_ms > limits.LATE_HEARTBEAT * 1000


@dataclass(frozen=True)
class ClusterStatus:
    heartbeats: list[Heartbeat]
    urgent: int  # completions that wait
    others: int
    longest_wait_ms: float | None  # among those that are first in a queue
    tokens: list[int]  # in each recent second, oldest first

    @property
    def waiting(self) -> int:
        return self.urgent + self.others

    @property
    def tokens_per_second(self) -> float:
        return sum(self.tokens[-limits.NOW_SECONDS :]) / limits.NOW_SECONDS

    @property
    def ready(self) -> list[WorkerInfo]:
        return [beat.worker for beat in self.heartbeats if beat.worker.state == "ready"]


def read_status() -> ClusterStatus | None:
    """Returns the state of the workers and their queues, or None when Redis doesn't answer."""
    redis = throughput.connect(settings.HOTLOOP.redis_url)
    try:
        heartbeats = _heartbeats(redis)
        models = {"", *(beat.worker.model for beat in heartbeats)}
        queues = [keys.for_model(queue, model) for queue in keys.QUEUES for model in models]
        queues += [keys.own_queue(beat.worker.id) for beat in heartbeats]
        lengths: Any = [redis.zcard(queue) for queue in queues]
        urgent, others = sum(lengths[: len(models)]), sum(lengths[len(models) :])
        wait = _longest_wait_ms(redis, queues) if any(lengths) else None
        return ClusterStatus(heartbeats, urgent, others, wait, throughput.recent(redis))
    except RedisError:
        return None


def ready_workers() -> list[WorkerInfo]:
    return status.ready if (status := read_status()) else []


def _heartbeats(redis: Redis) -> list[Heartbeat]:
    members: Any = redis.smembers(keys.WORKERS)
    with redis.pipeline() as commands:
        for key in sorted(keys.worker(member.decode()) for member in members):
            commands.get(key)
            commands.pttl(key)
        answers = commands.execute()
    # Each heartbeat renews its key's lease, so what is gone of that is its age.
    return [
        Heartbeat(codec.decode_worker(body), max(0, WORKER_LEASE * 1000 - left))
        for body, left in zip(answers[::2], answers[1::2], strict=True)
        if body
    ]


def _longest_wait_ms(redis: Redis, queues: list[str]) -> float | None:
    heads: Any = [redis.zrange(queue, 0, 0) for queue in queues]
    times: Any = [redis.hget(keys.request(head[0].decode()), "submitted") for head in heads if head]
    clock: Any = redis.time()
    now = clock[0] * 1000 + clock[1] / 1000
    return max((now - float(submitted) for submitted in times if submitted), default=None)
