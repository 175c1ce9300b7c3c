"""Answers the calls that seccomp passes up: yes for the run's own files and processes only.

Landlock does not guard chmod or file times, nor signals before Linux 6.12. Refusing them all
would break `shutil.copy` and `Popen.terminate`.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import struct
from contextlib import ExitStack, suppress
from pathlib import Path

from . import process_tree, syscalls

QUESTION = struct.Struct("QIIiIQ6Q")  # id, thread, flags, call, architecture, address, arguments
ANSWER = struct.Struct("QqiI")  # id, value, error, flags
RECEIVE, SEND = 0xC0502100, 0xC0182101
GO_AHEAD = 1

AT_FDCWD, AT_SYMLINK_NOFOLLOW = -100, 0x100
PATH_MAX = 4096
TWO_TIMES = 32  # bytes


def answer(listener: int, scratch: str) -> None:
    question = bytearray(QUESTION.size)
    try:
        fcntl.ioctl(listener, RECEIVE, question)
    except OSError:  # the caller has died since
        return
    ticket, thread, _, number, _, _, *arguments = QUESTION.unpack(question)
    name = next(name for name in syscalls.NUMBERS if syscalls.number(name) == number)
    error = flags = 0
    try:
        if name in {"chmod", "fchmod", "fchmodat", "utimensat"}:
            _change_file(thread, name, arguments, scratch)
        else:
            _check_signal(ctypes.c_int(arguments[0]).value)
            flags = GO_AHEAD  # safe, as the target is in a register, where no thread can swap it
    except OSError as refusal:
        error = refusal.errno or errno.EPERM
    except OverflowError:
        error = errno.EFAULT
    with suppress(OSError):
        fcntl.ioctl(listener, SEND, bytearray(ANSWER.pack(ticket, 0, -error, flags)))


def _check_signal(target: int) -> None:
    if target == 0:  # the caller's group, which lies within the run's own sessions
        return
    members = process_tree.ProcessTree().members()
    if target > 0:
        own = any(Path(f"/proc/{member.id}/task/{target}").exists() for member in members)
    else:
        own = target != -1 and any(member.group == -target for member in members)
    if not own:
        os.kill(target, 0)  # sends nothing, and raises the usual error if there is no such process
        raise OSError(errno.EPERM, "not a process of this run")


def _change_file(thread: int, name: str, arguments: list[int], scratch: str) -> None:
    """Changes a file's mode or times for the run, by handle, so the path can't be swapped."""
    if name == "chmod":
        arguments = [AT_FDCWD, *arguments]
    elif name == "fchmod":
        arguments = [arguments[0], 0, arguments[1]]
    folder, address, value = ctypes.c_int(arguments[0]).value, arguments[1], arguments[2]
    follow = not (name == "utimensat" and arguments[3] & AT_SYMLINK_NOFOLLOW)
    path = f"/proc/{thread}/cwd" if folder == AT_FDCWD else f"/proc/{thread}/fd/{folder}"
    if address:
        given = os.fsdecode(_read(thread, address, PATH_MAX).partition(b"\0")[0])
        if given.startswith("/proc/self/"):  # the caller's self, not ours
            given = given.replace("self", str(thread), 1)
        path = f"{path}/{given}" if given and not given.startswith("/") else given
    with ExitStack() as stack:
        handle = os.open(path, os.O_PATH if follow else os.O_PATH | os.O_NOFOLLOW)
        stack.callback(os.close, handle)
        held = Path(f"/proc/self/fd/{handle}")
        if Path(scratch) not in held.readlink().parents:
            raise OSError(errno.EPERM, "not a file of this run")
        if name == "utimensat":
            times = _read(thread, value, TWO_TIMES).ljust(TWO_TIMES) if value else None
            syscalls.call("utimensat", AT_FDCWD, bytes(held), times)
        else:
            held.chmod(value & 0o1777)


def _read(thread: int, address: int, size: int) -> bytes:
    with Path(f"/proc/{thread}/mem").open("rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)
