"""Finds a Redis server program, or fetches the distribution's own build without root."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from playground.errors import SetupError

FETCH_STEP_SECONDS = 300
OLDEST_REDIS = 6

INSTALL_COMMANDS = {
    "apt-get": "sudo apt-get install redis-server",
    "dnf": "sudo dnf install valkey",
    "pacman": "sudo pacman -S valkey",
    "zypper": "sudo zypper install valkey",
    "apk": "sudo apk add valkey",
    "brew": "brew install valkey",
}

# The unpacked program needs the libraries that were unpacked beside it.
START_SCRIPT = """\
#!/bin/sh
here=${0%/*}
for libraries in "$here"/usr/lib/*-linux-* "$here"/lib/*-linux-*; do
    export LD_LIBRARY_PATH="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
done
exec "$here/usr/bin/redis-server" "$@"
"""


def is_too_old(version: str) -> bool:
    return int(version.partition(".")[0]) < OLDEST_REDIS


def find_redis(build: Path) -> Path | None:
    """Returns the first working server on PATH or in `build`. Raises if all are too old."""
    too_old = None
    installed = filter(None, map(shutil.which, ("redis-server", "valkey-server")))
    for program in (*map(Path, installed), build / "redis-server"):
        with suppress(OSError, subprocess.SubprocessError):
            version = re.search(r"\bv=(\d[\d.]*)", _run(program, "--version"))
            if not (version and is_too_old(version[1])):
                return program
            too_old = f"{program} is Redis {version[1]}"
    if too_old:
        raise SetupError(
            f"{too_old}, and Hotloop needs Redis {OLDEST_REDIS} or later. "
            "Install a newer one, or set REDIS_URL to one that is running."
        )
    return None


def can_fetch_redis() -> bool:
    return bool(shutil.which("apt-get") and shutil.which("dpkg"))


def install_advice() -> str:
    command = next((line for tool, line in INSTALL_COMMANDS.items() if shutil.which(tool)), None)
    how = f"Install it with `{command}`" if command else "Install Redis or Valkey"
    return f"{how}, or set REDIS_URL to a server that is running."


def find_or_fetch_redis(build: Path) -> Path:
    if program := find_redis(build):
        return program
    if not can_fetch_redis():
        raise SetupError(f"Redis is not installed. {install_advice()}")
    try:
        with _locked(build.parent):  # two commands may start at once
            if not find_redis(build):
                _fetch(build)
    except (OSError, subprocess.SubprocessError) as error:
        said = error.stderr if isinstance(error, subprocess.CalledProcessError) else ""
        reason = (said.strip() or str(error)).splitlines()[-1]
        raise SetupError(f"Redis could not be fetched ({reason}). {install_advice()}") from error
    return build / "redis-server"


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _fetch(build: Path) -> None:
    """Runs apt with lists and a cache of our own, and unpacks what it downloads."""
    print(f"Redis is not installed. Fetching this system's own build into {build}", file=sys.stderr)
    # apt's own parsers trip on some characters that a data folder's path may have.
    with tempfile.TemporaryDirectory(prefix="hotloop-apt-") as scratch:
        lists, cache, root = (Path(scratch, name) for name in ("lists", "cache", "root"))
        (lists / "partial").mkdir(parents=True)
        (cache / "archives" / "partial").mkdir(parents=True)
        apt = ("apt-get", f"-oDir::State::Lists={lists}", f"-oDir::Cache={cache}")
        apt_options = ("-oDebug::NoLocking=1", "--yes", "--no-install-recommends")
        # One broken third-party source fails the update, though the lists that we need arrived.
        _run(*apt, *apt_options, "update", check=False)
        packages = ("redis-server", "redis-tools")
        _run(*apt, *apt_options, "install", "--download-only", "--reinstall", *packages)
        for package in (cache / "archives").glob("*.deb"):
            _run("dpkg", "--extract", package, root)
        script = root / "redis-server"
        script.write_text(START_SCRIPT)
        script.chmod(0o755)
        _run(script, "--version")
        shutil.rmtree(build, ignore_errors=True)
        shutil.move(root, build)


def _run(*command: str | os.PathLike[str], check: bool = True) -> str:
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=FETCH_STEP_SECONDS,
        check=check,
    ).stdout
