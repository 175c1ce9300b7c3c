"""Restores the scratch folder to the pristine project, applies changes, and measures it."""

# Paths are strings here: these loops visit every file on every run, and Path is much slower.
# ruff: noqa: PTH101, PTH102, PTH103, PTH106, PTH108, PTH115, PTH119, PTH120, PTH123, PTH211

from __future__ import annotations

import errno
import functools
import os
import stat
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import NamedTuple

from .setup import Setup

FILE, EXECUTABLE = stat.S_IFREG | 0o644, stat.S_IFREG | 0o755
LINK, FOLDER = stat.S_IFLNK | 0o777, stat.S_IFDIR | 0o700
BLOCK = 4096  # the least that a file counts for, so that empty files are bounded too


class Entry(NamedTuple):
    mode: int
    offset: int  # of its content, in the host's snapshot
    size: int


class Scratch:
    def __init__(self, setup: Setup, snapshot: int) -> None:
        self._setup = setup
        self._snapshot = snapshot
        self._files = {f"{setup.project}/{path}": Entry(*e) for path, e in setup.entries.items()}
        # pytest looks upwards for its settings, and this keeps it from looking outside.
        self._files[f"{setup.scratch}/pytest.ini"] = Entry(FILE, 0, 0)
        self._folders = {setup.scratch}
        self._cache = f"{setup.scratch}/cache" if setup.keeps_cache else None
        leaves = [f"{setup.scratch}/{name}" for name in ("home", "shm", "tmp")]
        for name, fields in setup.extras.items():
            start = f"{setup.scratch}/home" if name.startswith("~/") else setup.project
            path = os.path.normpath(f"{start}/{name.removeprefix('~/')}")
            if fields[0] == FOLDER:
                leaves.append(path)
            else:
                self._files[path] = Entry(*fields)
        for folder in (*leaves, setup.project, *map(os.path.dirname, self._files)):
            while folder not in self._folders:
                self._folders.add(folder)
                folder = os.path.dirname(folder)  # noqa: PLW2901

    def restore(self, *, with_project: bool = True) -> None:
        """Undoes a run's writes. It compares contents, as `mmap` can write and leave the times."""
        intact = set()
        for folder in sorted(self._folders):
            with suppress(FileExistsError):
                os.mkdir(folder)
            if os.lstat(folder).st_mode != FOLDER:
                os.chmod(folder, stat.S_IMODE(FOLDER))
            for item in list(os.scandir(folder)):
                stays = item.path in self._folders or item.path == self._cache
                if stays and item.is_dir(follow_symlinks=False):
                    continue
                if item.path in self._files and self._is_intact(item):
                    intact.add(item.path)
                else:
                    remove(item.path)
        for path, entry in self._files.items():
            if path not in intact and (
                with_project or os.path.dirname(path) == self._setup.scratch
            ):
                _create(path, entry.mode, self._content(entry))

    def drop_cache(self) -> None:
        if self._cache:
            remove(self._cache)

    def apply(self, changes: Mapping[str, bytes | None]) -> dict[str, bytes | None]:
        """Returns the changes by the path that each one reached, once links were followed."""
        applied: dict[str, bytes | None] = {}
        for name in (name for name, content in changes.items() if content is None):
            applied[self._delete(f"{self._setup.project}/{name}")] = None
        for name, content in changes.items():
            if content is None:
                continue
            path = os.path.realpath(f"{self._setup.project}/{name}")
            if not path.startswith(self._setup.project + "/"):  # a link that leaves the project
                path = f"{self._setup.project}/{name}"
            os.makedirs(os.path.dirname(path), exist_ok=True)
            remove(path)
            executable = path in self._files and self._files[path].mode == EXECUTABLE
            _create(path, EXECUTABLE if executable else FILE, content)
            applied[path] = content
        return applied

    def contents(self, applied: Mapping[str, bytes | None]) -> dict[str, Callable[[], bytes]]:
        """Returns a reader for each regular file that the project has once changes are applied."""
        readers: dict[str, Callable[[], bytes]] = {
            path: functools.partial(self._content, entry)
            for path, entry in self._files.items()
            if entry.mode != LINK and path.startswith(self._setup.project + "/")
            if path not in applied
        }
        for path, content in applied.items():
            if content is not None:
                readers[path] = functools.partial(bytes, content)
        return readers

    def _delete(self, path: str) -> str:
        """Removes a file or link, and the folders that this empties. Returns its real path."""
        folder = os.path.realpath(os.path.dirname(path))
        path = f"{folder}/{os.path.basename(path)}"
        if path.startswith(self._setup.project + "/"):
            with suppress(OSError):  # it is not there, or a folder still holds something
                os.unlink(path)
                while folder != self._setup.project:
                    os.rmdir(folder)
                    folder = os.path.dirname(folder)
        return path

    def _content(self, entry: Entry) -> bytes:
        return os.pread(self._snapshot, entry.size, entry.offset)

    def _is_intact(self, item: os.DirEntry[str]) -> bool:
        entry, found = self._files[item.path], item.stat(follow_symlinks=False)
        if (found.st_mode, found.st_size, found.st_nlink) != (entry.mode, entry.size, 1):
            return False
        content = self._content(entry)
        if entry.mode == LINK:
            return os.fsencode(os.readlink(item.path)) == content
        with open(item.path, "rb", buffering=0) as file:
            return found.st_mtime_ns == found.st_ctime_ns and file.read() == content


def used_bytes(top: str) -> float:
    """Returns the bytes used under `top`, or infinity if it is too deep or too locked to see."""
    total = 0
    folders = [top]
    with ExitStack() as closed_again:
        while folders:
            folder = folders.pop()
            try:
                if not os.access(folder, os.R_OK | os.X_OK):
                    _open_up(folder, top, closed_again)
                with os.scandir(folder) as items:
                    for item in items:
                        with suppress(FileNotFoundError):
                            found = item.stat(follow_symlinks=False)
                            total += max(found.st_blocks * 512, BLOCK)
                            if stat.S_ISDIR(found.st_mode):
                                folders.append(item.path)
            except OSError as error:  # otherwise the run has just moved or removed it
                if error.errno in {errno.ENAMETOOLONG, errno.EMFILE}:
                    return float("inf")
    return total


def remove(path: str) -> None:
    """Removes a file or folder, however deep or locked. Nothing else may be changing it."""
    with suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
        here = os.open(os.path.dirname(path), os.O_PATH)
        waiting = [[os.path.basename(path)]]  # for each level, the folders left; we are in the last
        while waiting[0]:
            if waiting[-1]:
                os.chmod(waiting[-1][-1], stat.S_IMODE(FOLDER), dir_fd=here)
                here = _step(here, waiting[-1][-1])
                waiting.append(_remove_files(here))
            else:
                here = _step(here, "..")
                waiting.pop()
                os.rmdir(waiting[-1].pop(), dir_fd=here)
        os.close(here)


def _step(here: int, name: str) -> int:
    access = os.O_PATH if name == ".." else os.O_RDONLY
    there = os.open(name, access | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=here)
    os.close(here)
    return there


def _remove_files(folder: int) -> list[str]:
    """Removes a folder's files, and returns the names of its subfolders."""
    folders = []
    for item in list(os.scandir(folder)):
        if item.is_dir(follow_symlinks=False):
            folders.append(item.name)
        else:
            os.unlink(item.name, dir_fd=folder)
    return folders


def _open_up(folder: str, top: str, closed_again: ExitStack) -> None:
    """Unlocks for a while a folder that the run locked, by handle, as it may swap in a link."""
    handle = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    closed_again.callback(os.close, handle)
    held = f"/proc/self/fd/{handle}"
    if os.readlink(held).startswith(top + "/"):
        closed_again.callback(os.chmod, held, stat.S_IMODE(os.fstat(handle).st_mode))
        os.chmod(held, stat.S_IMODE(FOLDER))


def _create(path: str, mode: int, content: bytes) -> None:
    if mode == LINK:
        os.symlink(content, path)
        return
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(content)
