"""Measures how much memory a device has free, and how much of it this process holds."""

import os
import re
import resource
from collections.abc import Iterator
from pathlib import Path

import torch

# For cgroups v2 and v1: the folder under /sys/fs/cgroup, the limit, the use, and the part of the
# use that is cached files, which the kernel gives up on demand.
_CGROUP_V2 = ("", "memory.max", "memory.current", ("active_file", "inactive_file"))
_CGROUP_V1 = (
    "memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(device)[0]
    return free_host_bytes()


def free_host_bytes(root: Path = Path("/")) -> int:
    """Returns the free memory of the machine or of a container around us, whichever is least."""
    available = _field(root / "proc/meminfo", "MemAvailable:") * 1024
    machine = available or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([machine, *_cgroup_headroom(root)])


def held_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.memory_reserved(device)
    return _resident_bytes("VmRSS:")


def reset_peak(device: torch.device) -> None:
    """Gives back the GPU memory that torch holds unused. A CPU's peak is the whole process's."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)


def peak_bytes(device: torch.device) -> int:
    """Returns a GPU's most used memory by the driver's count, or this process's on a CPU."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        given_back = torch.cuda.max_memory_reserved(device) - torch.cuda.memory_reserved(device)
        return total - free + given_back
    return _resident_bytes("VmHWM:")


def is_out_of_memory(error: Exception) -> bool:
    """Returns whether memory ran out, which torch on a CPU reports as a plain RuntimeError."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(
        re.search("can't allocate memory|out of memory", str(error))
    )


def _resident_bytes(name: str) -> int:
    resident = _field(Path("/proc/self/status"), name) * 1024
    return resident or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS counts bytes


def _cgroup_headroom(root: Path) -> Iterator[int]:
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_file, usage_file, cached = _CGROUP_V1 if controllers else _CGROUP_V2
        path = Path(group.lstrip("/"))
        for level in (path, *path.parents):
            folder = root / "sys/fs/cgroup" / mount / level
            limit, usage = _read(folder / limit_file).strip(), _read(folder / usage_file).strip()
            if limit.isdigit() and usage.isdigit():
                reclaimable = sum(_field(folder / "memory.stat", name) for name in cached)
                yield max(int(limit) - int(usage) + reclaimable, 0)


def _field(path: Path, name: str) -> int:
    match = re.search(rf"^{name}\s+(\d+)", _read(path), re.MULTILINE)
    return int(match[1]) if match else 0


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
