"""Keeps `multiprocessing` working without namespaces, where /dev/shm is everyone's and so closed.

Each Python in such a sandbox loads this as it starts. It moves semaphores and shared memory to
files in the run's own folder.
"""

from __future__ import annotations

import _multiprocessing  # type: ignore[import-not-found]
import _posixshmem  # type: ignore[import-not-found]
import os
from typing import Any

FOLDER = os.environ.get("TMPDIR", "") + "/../shm"
SEMAPHORE_BYTES = 256  # more than any C library's sem_t
READ_WRITE, SHARED = 3, 1

_SemLock = _multiprocessing.SemLock
_statvfs = os.statvfs


def _open(name: str, flags: int, mode: int = 0o600) -> int:
    return os.open(f"{FOLDER}/{name}", flags, mode)


def _unlink(name: str) -> None:
    os.unlink(f"{FOLDER}/{name}")  # noqa: PTH108


def _libc() -> Any:
    import ctypes  # only now, as most programs never make a semaphore

    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, *[ctypes.c_long] * 5]
    libc.sem_init.argtypes = [ctypes.c_void_p, ctypes.c_int, ctypes.c_uint]
    return libc


def _map(name: str, flags: int) -> int:
    file = _open(name, os.O_RDWR | flags)
    try:
        os.ftruncate(file, SEMAPHORE_BYTES)
        return int(_libc().mmap(None, SEMAPHORE_BYTES, READ_WRITE, SHARED, file, 0))
    finally:
        os.close(file)


class SemLock:
    """Wraps `_multiprocessing.SemLock`, which works on a semaphore at any address."""

    SEM_VALUE_MAX = _SemLock.SEM_VALUE_MAX

    def __init__(self, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> None:
        address = _map(name, os.O_CREAT | os.O_EXCL)
        _libc().sem_init(address, SHARED, value)
        self._real = _SemLock._rebuild(address, kind, maxvalue, None)  # noqa: SLF001
        self.name = None if unlink else name
        if unlink:
            _unlink(name)

    @classmethod
    def _rebuild(cls, address: int, kind: int, maxvalue: int, name: str | None) -> SemLock:
        lock = cls.__new__(cls)
        address = _map(name, 0) if name else address
        lock._real = _SemLock._rebuild(address, kind, maxvalue, None)  # noqa: SLF001
        lock.name = name
        return lock

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


def statvfs(path: Any) -> os.statvfs_result:
    """Reports /dev/shm as full, which sends `multiprocessing.Value` to the temporary folder."""
    return os.statvfs_result((0,) * 10) if path == "/dev/shm" else _statvfs(path)


_multiprocessing.SemLock = SemLock
_multiprocessing.sem_unlink = _posixshmem.shm_unlink = _unlink
_posixshmem.shm_open = _open
os.statvfs = statvfs
