"""A private Redis on a unix socket. Nothing here needs Django."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from playground.config import Config
from playground.data_folder import DataFolder
from playground.errors import SetupError
from playground.launcher.redis_build import find_or_fetch_redis

START_SECONDS = 30
PING_SECONDS = 3


def redis_command(program: Path, folder: DataFolder) -> list[str]:
    """No TCP port, a socket for this user only, and nothing on disk: it holds work in flight."""
    return [
        str(program),
        *("--port", "0"),
        *("--unixsocket", str(folder.redis_socket)),
        *("--unixsocketperm", "600"),
        *("--dir", str(folder.path)),
        *("--save", ""),
    ]


def redis_problem(url: str) -> str | None:
    """Why the server at `url` can't be used, or None when it answers."""
    try:
        with redis.Redis.from_url(
            url,
            socket_connect_timeout=PING_SECONDS,
            socket_timeout=PING_SECONDS,
            retry=Retry(NoBackoff(), 0),
        ) as server:
            server.ping()
    except (redis.RedisError, ValueError) as error:
        return str(error).rstrip(".")
    return None


def require_redis(config: Config) -> None:
    """Fail unless a Redis that somebody else started answers."""
    if not (problem := redis_problem(config.redis_url)):
        return
    if config.external_redis_url:
        raise SetupError(
            f"Can't use the Redis that REDIS_URL names ({problem}). "
            "Start it, or unset REDIS_URL to have Hotloop run its own."
        )
    raise SetupError(
        f"Hotloop is not running on {config.folder.path}. Start `hotloop up` first, "
        "give the --data-dir that it uses, or set REDIS_URL."
    )


@contextmanager
def private_redis(path: Path, build: Path | None = None) -> Iterator[str]:
    """Run a server in the folder `path` for the length of the block, and give its URL.

    A machine without Redis fetches it into `build`, which several servers may share.
    """
    folder = DataFolder(path.resolve())
    folder.create()
    command = redis_command(find_or_fetch_redis(build or folder.redis_build), folder)
    with folder.log("redis").open("w") as log:
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + START_SECONDS
        while redis_problem(folder.redis_url):
            if server.poll() is not None or time.monotonic() > deadline:
                raise SetupError(f"Redis did not start. See {folder.log('redis')}.")
            time.sleep(0.02)
        yield folder.redis_url
    finally:
        server.terminate()
        server.wait()
