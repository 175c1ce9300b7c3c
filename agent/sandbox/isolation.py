"""Finds which isolation this machine offers, and builds bubblewrap's command line."""

import functools
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from agent.sandbox.environment import SYSTEM
from agent.sandbox.limits import MIB, START_TIMEOUT
from agent.sandbox.report import SandboxError

SCRATCH = Path("/sandbox")  # the one writable mount inside bubblewrap


@dataclass(frozen=True)
class Isolation:
    namespaces: bool  # whether bubblewrap stands around Landlock, seccomp and the rlimits
    landlock: int  # the version of its interface to use

    def __str__(self) -> str:
        inner = f"Landlock {self.landlock}, seccomp and rlimits"
        return f"{inner}, inside bubblewrap" if self.namespaces else f"{inner}, without namespaces"


@functools.cache
def best_isolation() -> Isolation:
    """Returns this machine's strongest isolation, or raises `SandboxError` if it is too weak."""
    if sys.platform != "linux":
        raise SandboxError("sandbox_off", "The sandbox needs Linux. On Windows, use WSL2.")
    from agent.sandbox.forkserver import landlock, syscalls

    if platform.machine() not in syscalls.ARCHITECTURES:
        raise SandboxError(
            "sandbox_off", f"The sandbox runs on x86-64 and arm64, not on {platform.machine()}."
        )
    try:
        version = landlock.version()
    except OSError as error:
        raise SandboxError(
            "sandbox_off",
            f"The sandbox needs Landlock, and this kernel refuses it ({error.strerror}). Use Linux "
            "5.13 or newer with `landlock` in its `lsm=` list, and Docker 23 or newer.",
        ) from None
    return Isolation(namespaces=_bubblewrap_works(), landlock=version)


def bubblewrap(readable: Iterable[Path], scratch_bytes: int) -> list[str]:
    """Returns the command's prefix, which mounts `readable`, an empty SCRATCH and a few devices."""
    readable = list(readable)
    command = [shutil.which("bwrap") or "bwrap", "--unshare-pid", "--as-pid-1", "--unshare-net"]
    command += ["--unshare-ipc", "--unshare-uts", "--hostname", "localhost"]
    if os.geteuid() != 0:  # root needs the real users, to become one of them
        command += ["--unshare-user"]
    # It would make these for their owner alone, and root's runs would need a capability to pass.
    for folder in sorted({Path("/dev"), *(up for path in readable for up in path.parents[:-1])}):
        command += ["--perms", "0755", "--dir", str(folder)]
    for path in readable:
        command += ["--ro-bind", str(path), str(path)]
    for device in ("null", "zero", "full", "random", "urandom"):
        command += ["--dev-bind", f"/dev/{device}", f"/dev/{device}"]
    links = {"/dev/fd": "/proc/self/fd", "/dev/shm": f"{SCRATCH}/shm"}
    links |= {
        f"/dev/std{name}": f"/proc/self/fd/{n}" for n, name in enumerate(("in", "out", "err"))
    }
    if not any(path.is_relative_to("/tmp") for path in readable):
        links["/tmp"] = f"{SCRATCH}/tmp"
    for link, target in links.items():
        command += ["--symlink", target, link]
    command += ["--proc", "/proc", "--size", str(scratch_bytes), "--tmpfs", str(SCRATCH)]
    return [*command, "--remount-ro", "/", "--chdir", "/", "--"]


def _bubblewrap_works() -> bool:
    command = bubblewrap((path for path in SYSTEM if path.exists()), MIB)
    try:
        probe = subprocess.run(
            [*command, "cat", "/proc/self/uid_map"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=START_TIMEOUT,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return False
    # Root in a namespace that holds no other user could never stop being root.
    return os.geteuid() != 0 or probe.stdout.split()[2:] != [b"1"]
