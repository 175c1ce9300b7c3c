"""Builds the C kernels with the machine's own compiler, and keeps the result on disk."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from inference.engines.builds import cached_build

SOURCES = Path(__file__).with_name("kernel")
THIS_PROCESSOR = ("-march=native",)
OPTIONS = ("-std=gnu11", "-O3", "-fno-math-errno", "-fopenmp", "-fPIC", "-shared")
SECONDS = 120


class BuildError(Exception):
    """Says why the C kernels can't be built, in words that follow "because"."""


@cache
def library(target: tuple[str, ...] = THIS_PROCESSOR) -> ctypes.CDLL:
    command = [*shlex.split(os.environ.get("CC") or "cc"), *OPTIONS, *target]
    # The macros name the compiler and the instruction sets, so machines can share a home folder.
    macros = _run([*command, "-dM", "-E", "-x", "c", os.devnull])
    sources = [path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]"))]
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "pass.so")

            def build() -> bytes:
                _run([*command, str(SOURCES / "pass.c"), "-o", str(path), "-lm"])
                return path.read_bytes()

            path.write_bytes(cached_build((command, sorted(macros.splitlines()), sources), build))
            return ctypes.CDLL(str(path))
    except OSError as error:
        raise BuildError(f"they can't be loaded ({error})") from None


@cache
def build_failure() -> str | None:
    """Returns why the kernels can't be built on this machine, or None."""
    try:
        library()
    except BuildError as error:
        return str(error)
    return None


def _run(command: list[str]) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=SECONDS, check=False
        )
    except FileNotFoundError:
        raise BuildError(f"there is no C compiler named {command[0]} (install gcc)") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildError(f"{command[0]} did not run ({error})") from None
    if done.returncode:
        lines = done.stderr.splitlines() or [f"exit status {done.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[0])
        raise BuildError(f"{command[0]} could not build them ({cause})")
    return done.stdout
