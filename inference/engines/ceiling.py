"""Measures how fast a device reads its own memory, which bounds decoding at batch size 1."""

import statistics
import time
from collections.abc import Callable

import torch

GPU_BYTES = 4 << 30
CPU_BYTES = 512 << 20  # several times the largest caches
REPEATS = 11


def measure_read_ceiling(device: torch.device) -> float:
    """Bytes a second, as the median of several plain reads. Call it before loading a model."""
    if device.type == "cpu":
        data = torch.ones(CPU_BYTES // 4)
        return data.nbytes / statistics.median(_cpu_seconds(data.sum) for _ in range(REPEATS))
    from inference.engines.read_kernel import reader  # Triton exists only beside a GPU

    with torch.cuda.device(device):
        size = min(GPU_BYTES, torch.cuda.mem_get_info()[0] // 2)
        read, read_bytes = reader(size, device)
        read()
        seconds = statistics.median(_gpu_seconds(read) for _ in range(REPEATS))
        del read
        torch.cuda.empty_cache()
    return read_bytes / seconds


def _cpu_seconds(read: Callable[[], object]) -> float:
    began = time.perf_counter()
    read()
    return time.perf_counter() - began


def _gpu_seconds(read: Callable[[], object]) -> float:
    began, ended = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    read()  # keeps the card busy, so that the timed read's launch delay isn't counted
    began.record()
    read()
    ended.record()
    ended.synchronize()
    return began.elapsed_time(ended) / 1e3
