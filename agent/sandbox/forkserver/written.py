"""Reads back what a command left in the scratch folder. Every process of the run has ended."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .folder import FOLDER
from .setup import Setup

REPORT = "tmp/.hotloop-report"  # where a test runner may write its results
# These hold history, caches and dependencies, and never a project's own files.
NOT_THE_PROJECTS = frozenset(
    {
        *(".git", ".hg", ".svn", "node_modules", ".tox", ".nox", ".eggs", "__pycache__"),
        *(".hypothesis", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".nyc_output"),
    }
)
MARKS = ("CACHEDIR.TAG", "pyvenv.cfg", "conda-meta")  # of a cache or an environment


def written_files(
    setup: Setup, before: Mapping[str, Callable[[], bytes]], job: dict[str, Any]
) -> tuple[dict[str, str | None], bool]:
    """Returns the files that differ from `before`, and whether all of them fit the job's bounds."""
    written: dict[str, str | None] = {}
    seen, room, complete = set(), job["written_bytes"], True
    known = {folder for path in before for folder in map(str, Path(path).parents)}
    try:
        for path, size in _regular_files(setup.project, known):
            seen.add(path)
            old = before[path]() if path in before else None
            content = _read(path, size) if size <= max(room, len(old or b"")) else None
            if old is not None and content == old:
                continue
            if content is None or size > room or len(written) >= job["written_files"]:
                complete = False
            else:
                written[path] = content.decode("latin-1")
                room -= size
    except OSError:  # the folders are too deep to look into
        return {}, False
    gone = (path for path in before if path not in seen)
    written.update(dict.fromkeys(gone))
    start = len(setup.project) + 1
    return {
        path[start:]: content
        for path, content in written.items()
        if NOT_THE_PROJECTS.isdisjoint(path[start:].split("/"))
    }, complete


def report(setup: Setup, most: int) -> str:
    """Returns the start of the report file, if it is a plain one, with paths made relative."""
    path = f"{setup.scratch}/{REPORT}"
    with suppress(OSError):
        if os.path.realpath(path) == path and stat.S_ISREG(os.lstat(path).st_mode):
            text = _read(path, most).decode(errors="replace")
            for prefix in (Path(setup.project).as_uri(), setup.project):
                text = text.replace(f"{prefix}/", "")
            return text
    return ""


def _regular_files(project: str, known: set[str]) -> Iterator[tuple[str, int]]:
    """Yields each file's path and size. It follows no link."""
    in_place = os.path.realpath(project) == project and Path(project).is_dir()
    folders = [project] if in_place else []
    while folders:
        folder = folders.pop()
        Path(folder).chmod(stat.S_IMODE(FOLDER))
        items = sorted(os.scandir(folder), key=lambda item: item.name)
        if folder != project and folder not in known and any(i.name in MARKS for i in items):
            continue
        for item in items:
            if item.name in NOT_THE_PROJECTS:
                continue
            if item.is_dir(follow_symlinks=False):
                if item.path in known or not item.name.endswith(".egg-info"):
                    folders.append(item.path)
            elif item.is_file(follow_symlinks=False):
                yield item.path, item.stat(follow_symlinks=False).st_size


def _read(path: str, most: int) -> bytes:
    if not os.access(path, os.R_OK):
        Path(path).chmod(0o600)
    with Path(path).open("rb") as file:
        return file.read(most)
