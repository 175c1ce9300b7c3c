"""How a command starts Hotloop's other Python programs."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from playground.config import Config

PACKAGE_ROOT = Path(__file__).resolve().parents[3]
WORKER_EXPLAINED_ITSELF = 2  # the worker's exit status after it printed why it can't start


def python_command(module: str, *arguments: str) -> list[str]:
    # -P keeps the current folder off the path: it may hold the user's own `agent` or `inference`.
    return [sys.executable, "-P", "-m", module, *arguments]


def python_environment() -> dict[str, str]:
    """This process's environment, with our packages first on the path, installed or not."""
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    path = [PACKAGE_ROOT, *(Path(entry).resolve() for entry in inherited if entry)]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, path))}


def become(command: list[str]) -> NoReturn:
    """Replace this process with the command."""
    os.execve(command[0], command, python_environment())


def worker_command(
    config: Config, flags: Mapping[str, object], module: str = "inference.worker"
) -> list[str]:
    """Flags that are None are left to the worker's own defaults."""
    # REDIS_URL may hold a password, so the worker inherits it: anyone can read a command line.
    private_redis = None if config.external_redis_url else config.redis_url
    named = {name.replace("_", "-"): value for name, value in flags.items()}
    flags = {**named, "redis-url": private_redis}
    given = (f"--{name}={value}" for name, value in flags.items() if value is not None)
    return python_command(module, *given)
