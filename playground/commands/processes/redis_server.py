"""A private Redis on a unix socket, and the checks of a shared one. Nothing here needs Django."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from inference.client import Client, WorkerInfo
from inference.errors import InferenceError
from playground.commands.processes.redis_build import OLDEST_REDIS, is_too_old
from playground.config import Config
from playground.data_folder import DataFolder
from playground.errors import SetupError

PING_SECONDS = 3


def redis_command(program: Path, folder: DataFolder) -> list[str]:
    """Returns the command of a Redis with no TCP port, an owner-only socket and no saving.

    It holds only work in flight.
    """
    return [
        str(program),
        *("--port", "0"),
        *("--unixsocket", str(folder.redis_socket)),
        *("--unixsocketperm", "600"),
        *("--dir", str(folder.path)),
        *("--save", ""),
    ]


def redis_problem(url: str) -> str | None:
    """Returns why the server at `url` doesn't answer, or None if it does."""
    try:
        with _connect(url) as server:
            server.ping()
    except (redis.RedisError, ValueError, TypeError) as error:  # the last for an unknown option
        return str(error).rstrip(".")
    return None


def known_workers(client: Client) -> list[WorkerInfo]:
    """Returns the workers, or none while Redis is down, which a supervisor reports itself."""
    with suppress(InferenceError):
        return client.workers()
    return []


def require_redis(config: Config) -> None:
    """Raises unless a Redis that somebody else started answers, and is of a usable kind."""
    problem = redis_problem(config.redis_url)
    if not config.external_redis_url:
        if problem:
            raise SetupError(
                f"Hotloop is not running on {config.folder.path}. Start `hotloop up` first, "
                "give the --data-dir that it uses, or set REDIS_URL."
            )
        return
    advice = "Start it"
    if not problem:
        problem = _unsupported_reason(config.redis_url)
        advice = f"Name a single, writable Redis {OLDEST_REDIS} or later"
    elif "CERTIFICATE_VERIFY_FAILED" in problem:
        advice = "To trust a private certificate, add ?ssl_ca_certs=/PATH/ca.pem to the URL"
    if problem:
        raise SetupError(
            f"Can't use the Redis that REDIS_URL names ({problem}). "
            f"{advice}, or unset REDIS_URL to have Hotloop run its own."
        )


def _unsupported_reason(url: str) -> str | None:
    try:
        with _connect(url) as server:
            version, mode, role = _describe(server)
    except redis.RedisError as error:
        return str(error).rstrip(".")
    if is_too_old(version):
        return f"it is Redis {version}"
    if mode in ("cluster", "sentinel"):
        return f"it is a Redis {mode.title()}"
    return "it is a read-only replica" if role in ("slave", "replica") else None


def _describe(server: redis.Redis) -> tuple[str, str, str]:
    """Returns a server's version, mode and role."""
    try:
        info: Any = server.info()
    except redis.ResponseError:  # a shared server may deny INFO. HELLO is for all, from Redis 6
        words = server.execute_command("HELLO", 2)
        hello = dict(zip(words[::2], words[1::2], strict=True))
        return hello["version"], hello["mode"], hello["role"]
    mode = "cluster" if info.get("cluster_enabled") else info.get("redis_mode", "")
    return str(info["redis_version"]), mode, info.get("role", "")


def _connect(url: str) -> redis.Redis:
    return redis.Redis.from_url(
        url,
        protocol=2,  # which an old server speaks too
        decode_responses=True,
        socket_connect_timeout=PING_SECONDS,
        socket_timeout=PING_SECONDS,
        retry=Retry(NoBackoff(), 0),
    )
