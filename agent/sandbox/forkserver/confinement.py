"""Confines processes with Landlock and seccomp: the supervisor once, and each run more tightly."""

from __future__ import annotations

import ctypes
import errno
import os
import resource
import stat
import struct
from contextlib import suppress
from pathlib import Path

from . import landlock, seccomp, seccomp_rules, syscalls
from .setup import Setup
from .syscalls import call

DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
MACHINE_FACTS = ("/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/loadavg", "/proc/uptime")
SPARE_USERS = range(61184, 65520)  # kept free for passing users, and mapped in most containers

CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH = 1, 2
CAPABILITY_HEADER = struct.pack("Ii", 0x20080522, 0)
AMBIENT_RAISE = 2
KEEP_CAPABILITIES = 0b1111  # root is not special, changing user drops nothing, and both locked


def confine_supervisor(setup: Setup) -> bool:
    """Confines this process. Returns whether other processes count against its user's limit."""
    was_root = os.geteuid() == 0
    kept = _leave_root(setup) if was_root else None
    call("capset", CAPABILITY_HEADER, _capability_sets(kept))
    if kept is not None:
        call("prctl", syscalls.PR_CAP_AMBIENT, AMBIENT_RAISE, kept)
    call("prctl", syscalls.PR_SET_DUMPABLE, 1)  # changing user cleared it, which hides /proc/self
    call("prctl", syscalls.PR_SET_NO_NEW_PRIVS, 1)
    call("prctl", syscalls.PR_SET_CHILD_SUBREAPER, 1)  # so no process can leave the tree
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("900")
    rules = {**_files(setup), "/proc": landlock.READ}
    if not setup.namespaces:
        above = str(Path(setup.scratch).parent)
        rules[above] = rules.get(above, 0) | landlock.REMOVE_DIR  # to leave nothing behind
    landlock.restrict(setup.landlock, rules)
    seccomp.install(seccomp_rules.for_everyone(setup))
    return not was_root and not setup.namespaces


def confine_run(setup: Setup, shared_user: bool) -> int | None:
    """Confines a run, and returns the descriptor for the broker if the run needs one."""
    _set_limits(setup, shared_user)
    # Without a namespace, /proc shows the command line of every process on the machine.
    visible = ("/proc",) if setup.namespaces else ("/proc/self/", *MACHINE_FACTS)
    landlock.restrict(setup.landlock, {**_files(setup), **dict.fromkeys(visible, landlock.READ)})
    questions = seccomp_rules.for_a_run(setup, seccomp.ASK_SUPERVISOR)
    if not questions:
        return None
    try:
        return seccomp.install(questions, listen=True)
    except OSError as error:
        if error.errno != errno.EBUSY:  # a process has one listener, and WSL2 may have taken it
            raise
    seccomp.install(seccomp_rules.for_a_run(setup, seccomp_rules.REFUSE))
    return None


def _files(setup: Setup) -> dict[str, int]:
    return {
        **dict.fromkeys(setup.readable, landlock.READ),
        **dict.fromkeys(DEVICES, landlock.DEVICE),
        setup.scratch: landlock.EVERYTHING,
    }


def _set_limits(setup: Setup, shared_user: bool) -> None:
    # The kernel counts all of a user's threads, even in other containers. The machine's total
    # is the only bound on that count that we can see.
    others = int(Path("/proc/loadavg").read_text().split()[3].split("/")[1]) if shared_user else 0
    for kind, wanted in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_DATA, setup.max_data_bytes),
        (resource.RLIMIT_FSIZE, setup.max_file_bytes),
        (resource.RLIMIT_NOFILE, setup.max_open_files),
        (resource.RLIMIT_NPROC, setup.max_processes + others),
    ):
        _, hard = resource.getrlimit(kind)
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(kind, (limit, limit))


def _leave_root(setup: Setup) -> int | None:
    """Becomes a user that owns nothing. Returns the one capability to keep, if one is needed.

    That user can't reach a Python under root's home. The right to pass through closed folders
    fixes that without changing any mode, and Landlock still decides what may be opened.
    """
    kept = None
    if not all(map(_open_to_all, [*setup.readable, str(Path(setup.scratch).parent)])):
        held = ctypes.create_string_buffer(len(_capability_sets(None)))
        call("capget", CAPABILITY_HEADER, held)
        (effective,) = struct.unpack_from("I", held)
        # Docker grants only the wider of the two.
        kept = CAP_DAC_READ_SEARCH if effective >> CAP_DAC_READ_SEARCH & 1 else CAP_DAC_OVERRIDE
    user = SPARE_USERS[int.from_bytes(os.urandom(4), "big") % len(SPARE_USERS)]
    try:
        os.chown(setup.scratch, user, user)
        call("prctl", syscalls.PR_SET_SECUREBITS, KEEP_CAPABILITIES)
        os.setgroups([])
        os.setresgid(user, user, user)
        os.setresuid(user, user, user)
    except OSError as error:
        advice = "Start Hotloop as another user."
        raise OSError(f"root may not change user here ({error.strerror}). {advice}") from None
    return kept


def _open_to_all(path: str) -> bool:
    file = Path(path)
    passable = all(folder.stat().st_mode & stat.S_IXOTH for folder in file.parents)
    return passable and bool(file.stat().st_mode & stat.S_IROTH)


def _capability_sets(capability: int | None) -> bytes:
    """Packs the effective, permitted and inheritable sets: their low words, then the high ones."""
    bits = 0 if capability is None else 1 << capability
    return struct.pack("6I", bits, bits, bits, 0, 0, 0)
