"""A Redis of its own for a test or a benchmark."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playground.commands.processes.redis_build import find_or_fetch_redis
from playground.commands.processes.redis_server import (
    redis_command,
    redis_problem,
)
from playground.data_folder import DataFolder
from playground.errors import SetupError

START_SECONDS = 30


@contextmanager
def private_redis(path: Path, build: Path | None = None) -> Iterator[str]:
    """Runs a server in the folder `path` for the length of the block, and yields its URL.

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
