"""Builds the command lines and the environment of Hotloop's other Python programs."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from playground.config import Config

PACKAGE_ROOT = Path(__file__).resolve().parents[3]
WORKER_SETUP_FAILED = 2  # the worker's exit status after it printed why it can't start


def python_command(module: str, *arguments: str) -> list[str]:
    # -P keeps the current folder off the path: it may hold the user's own `agent` or `inference`.
    return [sys.executable, "-P", "-m", module, *arguments]


def python_environment() -> dict[str, str]:
    """Returns this process's environment with our packages first on the path, installed or not."""
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    path = [PACKAGE_ROOT, *(Path(entry).resolve() for entry in inherited if entry)]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, path))}


def exec_command(command: list[str]) -> NoReturn:
    """Replaces this process with the command."""
    os.execve(command[0], command, python_environment())


def worker_command(
    config: Config, flags: Mapping[str, object], module: str = "inference.worker"
) -> list[str]:
    """Returns an inference worker's command line. A flag that is None keeps its default."""
    # REDIS_URL may hold a password, so the worker inherits it: anyone can read a command line.
    private_redis = None if config.external_redis_url else config.redis_url
    named = {name.replace("_", "-"): value for name, value in flags.items()}
    flags = {**named, "redis-url": private_redis}
    given = (f"--{name}={value}" for name, value in flags.items() if value is not None)
    return python_command(module, *given)
