"""`hotloop doctor`: what this machine can do, and what to fix. It downloads no weights."""

import json
import platform
import shutil
import subprocess
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import django

from agent.sandbox import best_isolation, self_test
from inference.client import Client
from playground.commands.database import check_database
from playground.commands.listener import DEFAULT_PORT, health_status, listen, local_url
from playground.commands.processes.programs import (
    python_command,
    python_environment,
    worker_command,
)
from playground.commands.processes.redis_build import can_fetch_redis, find_redis, install_advice
from playground.commands.processes.redis_server import known_workers, redis_problem, require_redis
from playground.config import Config
from playground.errors import SetupError

GIB = 1 << 30
REPORT_SECONDS = 120
LOW_DISK_BYTES = 1 * GIB


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "note", "fix"]
    subject: str
    text: str


def doctor(
    config: Config, host: str, port: int, worker_flags: Mapping[str, object], parts: Collection[str]
) -> int:
    """Prints each finding as it is made, and returns 1 if something needs a fix, else 0."""
    fixes = 0
    for finding in _examine(config, host, port, worker_flags, parts):
        print(f"{finding.level:<5} {finding.subject:<8} {finding.text}", flush=True)
        fixes += finding.level == "fix"
    print("\nMend the lines marked `fix`." if fixes else "\nHotloop can run here.")
    return 1 if fixes else 0


def _examine(
    config: Config, host: str, port: int, worker_flags: Mapping[str, object], parts: Collection[str]
) -> Iterator[Finding]:
    system = f"{platform.system()} {platform.machine()}"
    yield Finding("ok", "Python", f"{platform.python_version()} on {system}")
    yield from _devices()
    yield _finding("Data", _data_folder, config)
    if "web" in parts:
        yield _finding("Port", partial(_port, host, port), config)
    yield _finding("Database", _database, config)
    yield _finding("Redis", _redis, config)
    yield _sandbox(config)
    yield from (running := [*_workers(config)])
    # A running worker has shown that its model starts, and holds the memory that it needs.
    if "inference" in parts and (worker_flags["model"] or not running):
        yield _model(worker_command(config, worker_flags, "inference.worker.check"))
    if config.guests:
        yield Finding("note", "Access", "HOTLOOP_GUESTS is on, so nobody needs a key.")
    elif config.public_origin:
        yield Finding("note", "Access", "HOTLOOP_PUBLIC_URL is set, so all need a login or a key.")


def _devices() -> Iterator[Finding]:
    try:
        answer = _ask(python_command("inference.engines.report"))
    except subprocess.TimeoutExpired:
        text = f"It gave no answer in {REPORT_SECONDS} s. Check the GPU's driver with nvidia-smi."
        yield Finding("fix", "torch", text)
        return
    except subprocess.CalledProcessError as error:
        cause = _last_error_line(error)
        yield Finding("fix", "torch", f"It doesn't load ({cause}). Install it again.")
        return

    report = json.loads(answer)
    yield Finding("ok", "torch", report["torch"])
    for device in report["devices"]:
        yield Finding(
            "ok",
            "GPU" if device["kind"] == "cuda" else "CPU",
            f"{device['name']}, {_gib(device['memory_bytes'])}: "
            f"the {device['engine']} engine. {device['reason']}",
        )
    for problem in report["gpu_problems"]:
        yield Finding("note", "GPU", problem)  # not a fix, since Hotloop runs without that card
    has_a_gpu = any(device["kind"] == "cuda" for device in report["devices"])
    if not (has_a_gpu or report["gpu_problems"]):
        text = "None was found, so models run on the CPU."
        if shutil.which("nvidia-smi"):
            text += " Check that nvidia-smi shows one, and that CUDA_VISIBLE_DEVICES allows it."
        yield Finding("note", "GPU", text)


def _finding(subject: str, check: Callable[[Config], Finding], config: Config) -> Finding:
    try:
        return check(config)
    except SetupError as error:
        return Finding("fix", subject, str(error))


def _data_folder(config: Config) -> Finding:
    config.folder.check()
    path = config.folder.path
    free = shutil.disk_usage(next(place for place in (path, *path.parents) if place.exists())).free
    return Finding("ok" if free > LOW_DISK_BYTES else "note", "Data", f"{path}, {_gib(free)} free")


def _port(host: str, port: int, config: Config) -> Finding:
    """Checks that the port is free, unless a server on this data folder is running already."""
    with suppress(OSError, UnicodeError):
        url = config.folder.address.read_text()
        is_meant = port == DEFAULT_PORT or url.endswith(f":{port}")
        if is_meant and health_status(url, REPORT_SECONDS):
            return Finding("ok", "Port", f"Hotloop is running at {url}.")
    with listen(host, port) as listener:
        return Finding("ok", "Port", f"{local_url(listener)} is free.")


def _database(config: Config) -> Finding:
    config.export()
    django.setup()
    check_database(config)
    if not config.database_url:
        return Finding("ok", "Database", "SQLite, in the data folder.")
    if config.folder.database.exists():
        text = f"DATABASE_URL is set, so {config.folder.database} is not used."
        return Finding("note", "Database", text)
    return Finding("ok", "Database", "The PostgreSQL that DATABASE_URL names answers.")


def _redis(config: Config) -> Finding:
    if config.external_redis_url:
        require_redis(config)
        return Finding("ok", "Redis", "The server that REDIS_URL names answers.")
    if program := find_redis(config.folder.redis_build):
        return Finding("ok", "Redis", str(program))
    if can_fetch_redis():
        text = "Not installed. `hotloop up` will fetch this system's build into the data folder."
        return Finding("note", "Redis", text)
    return Finding("fix", "Redis", f"Not installed. {install_advice()}")


def _sandbox(config: Config) -> Finding:
    if reason := self_test(config.sandbox_python):
        return Finding("fix", "Sandbox", f"The agent is off, and the rest works. {reason}")
    return Finding("ok", "Sandbox", f"It passed its self-test: {best_isolation()}.")


def _model(command: list[str]) -> Finding:
    try:
        answer = _ask(command)
    except subprocess.TimeoutExpired:
        return Finding("fix", "Model", f"Its check gave no answer in {REPORT_SECONDS} s.")
    except subprocess.CalledProcessError as error:
        return Finding("fix", "Model", _last_error_line(error))
    return Finding("ok", "Model", answer.strip())


def _ask(command: list[str]) -> str:
    """Returns what a child process prints. Checks run there, as only inference loads torch."""
    return subprocess.run(
        command,
        env=python_environment(),
        capture_output=True,
        text=True,
        timeout=REPORT_SECONDS,
        check=True,
    ).stdout


def _last_error_line(error: subprocess.CalledProcessError) -> str:
    return str(error.stderr.strip() or error).splitlines()[-1]


def _workers(config: Config) -> Iterator[Finding]:
    if redis_problem(config.redis_url):
        return
    with Client(config.redis_url) as client:
        for worker in known_workers(client):
            text = f"Loading {worker.model or 'its model'}"
            if worker.state == "ready":
                text = f"Running {worker.model} on {worker.device}, with the {worker.engine} engine"
            yield Finding("ok", "Worker", text)


def _gib(size: int) -> str:
    return f"{size / GIB:.1f} GiB"
