"""Measures how fast a device reads its own memory, which bounds decoding at batch size 1."""

import logging
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch

log = logging.getLogger(__name__)

GPU_BYTES = 4 << 30
CPU_BYTES = 512 << 20  # several times the largest caches
REPEATS = 11


def measure_read_ceiling(device: torch.device) -> float:
    """Returns the median bytes a second of several plain reads. Call it before loading a model."""
    if device.type == "cpu":
        # numpy asks for huge pages, which are quicker to set up than torch's small ones.
        data = torch.from_numpy(np.ones(CPU_BYTES // 4, np.float32))
        return data.nbytes / statistics.median(_cpu_seconds(data.sum) for _ in range(REPEATS))
    with torch.cuda.device(device):
        size = min(GPU_BYTES, torch.cuda.mem_get_info()[0] // 2) >> 20 << 20
        read = _gpu_reader(torch.randint(1 << 30, (size // 4,), dtype=torch.int32, device=device))
        seconds = statistics.median(_gpu_seconds(read) for _ in range(REPEATS))
        del read
        torch.cuda.empty_cache()
    return size / seconds


def _gpu_reader(words: torch.Tensor) -> Callable[[], object]:
    try:
        from inference.engines.read_kernel import read_all

        read_all(words)
    except Exception as error:  # Triton, its C compiler and its backends share no base class
        log.warning("Triton doesn't work here, so the read ceiling may be a little low: %r", error)
        return words.amax
    return lambda: read_all(words)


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
