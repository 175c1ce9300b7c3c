"""Defines the settings that the host sends to the fork server, once, as it starts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class Setup(NamedTuple):
    scratch: str  # the only folder that a run may write in
    project: str  # the copy, inside it
    original: str | None
    entries: Mapping[str, tuple[int, int, int]]
    extras: Mapping[str, tuple[int, int, int]]  # their paths may begin with ~/ or ../
    readable: list[str]
    import_folders: list[str]
    namespaces: bool
    landlock: int

    # The watchdog's limits.
    memory_bytes: int
    disk_bytes: int
    processes: int
    output_bytes: int

    # The kernel's limits.
    max_data_bytes: int
    max_file_bytes: int
    max_processes: int
    max_open_files: int

    compiled_file_bytes: int
    compiled_bytes: int
    watch_interval: float
    stack_dump_timeout: float

    variables: Mapping[str, str] = {}  # that each run adds to the fork server's own
    keeps_cache: bool = False  # whether the folder `cache` outlasts a run
