"""Chooses a device, names it, and says why a GPU that is there can't be used."""

import ctypes
import logging
import os
import platform
import re
import time
import warnings
from functools import cache
from pathlib import Path

import torch
from torch.nn import functional

from inference.errors import InferenceError

log = logging.getLogger(__name__)

KERNELS_CUDA = "13.0"  # which the monokernel is built with
FIRST_DRIVERS = {12: "version 525 or newer", 13: "version 580 or newer"}  # for each CUDA
# A typical completion reads this many prompt tokens for each token that it writes.
PROMPT_TOKENS_PER_REPLY_TOKEN = 16


def pick_device(name: str | None) -> torch.device:
    """Returns the device `cpu`, `cuda` or `cuda:N`, or by default the first usable GPU, if any."""
    if name in (None, "auto"):
        return _best_device()
    if name == "cpu":
        return torch.device("cpu")
    match = re.fullmatch(r"cuda(?::(\d+))?", str(name))
    if not match:
        raise InferenceError("no_device", f"There is no device {name!r}. Use cpu, cuda or cuda:N.")
    index, found = int(match[1] or 0), gpus()
    if not found:
        built_for_gpus = torch.version.cuda or torch.version.hip
        cause = "torch finds no GPU" if built_for_gpus else "this torch was built for CPUs only"
        problem = driver_problem() or f"Use --device cpu, since {cause}."
        raise InferenceError("no_device", f"There is no device {name}. {problem}")
    if index >= len(found):
        known = ", ".join(map(str, found))
        raise InferenceError("no_device", f"There is no device {name}. This machine has {known}.")
    if unsupported := card_problem(found[index]):
        raise InferenceError("no_device", unsupported)
    return found[index]


def _best_device() -> torch.device:
    found = gpus()
    for device in found:
        if not (problem := card_problem(device)):
            return device
        log.warning("Passing over %s. %s", device, problem)
    if not found and (problem := driver_problem()):
        log.warning("Using the CPU, and not the GPU. %s", problem)
    return torch.device("cpu")


def gpus() -> list[torch.device]:
    with warnings.catch_warnings(action="ignore"):  # driver_problem says it, with the cure
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [torch.device("cuda", index) for index in range(count)]


def driver_problem() -> str | None:
    """Returns why torch finds no GPU although NVIDIA's driver is there, with the cure."""
    driver = driver_cuda_version()
    if not driver or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    needed = int((torch.version.cuda or KERNELS_CUDA).partition(".")[0])
    problems = [] if torch.version.cuda else ["This torch lacks CUDA: install a build with it."]
    if driver[0] < needed:
        cure = FIRST_DRIVERS.get(needed, "the newest")
        problems.append(
            f"The NVIDIA driver is for CUDA {driver[0]}.{driver[1]}, and CUDA {needed} is needed. "
            f"Update the driver to {cure}, and restart the machine."
        )
    return " ".join(reversed(problems)) or None


def driver_cuda_version() -> tuple[int, int] | None:
    """Returns the newest CUDA that NVIDIA's driver runs, or None without a driver."""
    version = ctypes.c_int()
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return None if failed else (version.value // 1000, version.value % 1000 // 10)


def card_problem(device: torch.device) -> str | None:
    """Returns why this torch has no code for the card, with what to do, or None."""
    with warnings.catch_warnings(action="ignore"):
        targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
        card = torch.cuda.get_device_capability(device)
    built = [(kind, (int(major), int(minor))) for kind, major, minor in targets]
    # Machine code runs on later cards of its own generation, and PTX on all later cards.
    runs = (at <= card and (kind == "compute" or at[0] == card[0]) for kind, at in built)
    if not built or any(runs):  # an AMD build names its targets otherwise
        return None
    oldest, newest = (".".join(map(str, end(at for _, at in built))) for end in (min, max))
    return (
        f"{device_name(device)} has compute capability {card[0]}.{card[1]}, and this torch "
        f"supports only cards from {oldest} to {newest}. Use one of those, or --device cpu."
    )


@cache
def quickest_floats(device: torch.device) -> torch.dtype:
    """Returns the dtype in which plain torch is quickest on the device."""
    if device.type == "cpu":
        return min((torch.float32, torch.bfloat16), key=_cpu_seconds_per_token)
    with torch.cuda.device(device):
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


def device_name(device: torch.device) -> str:
    """Returns the device's product name, such as `NVIDIA H100 80GB HBM3`."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    description = Path("/proc/cpuinfo")
    text = description.read_text() if description.exists() else ""
    match = re.search(r"^model name\s*: (.+)$", text, re.MULTILINE)
    name = " ".join(match[1].split()) if match else platform.machine()
    return name if "CPU" in name else f"{name} CPU"


def _cpu_seconds_per_token(dtype: torch.dtype) -> float:
    """Times a step of decoding and its share of prefill.

    bfloat16 halves what decoding reads, but without instructions for it, prefill is several times
    slower. Feature flags don't tell which wins, since it depends on the build of torch too.
    """
    weight = torch.ones(16384, 2048, dtype=dtype)  # larger than the processor's caches
    slice_rows, chunk = 1024, 64

    def quickest(tokens: int, rows: int) -> float:
        x, times = torch.ones(tokens, weight.shape[1], dtype=dtype), []
        for _ in range(5):
            began = time.perf_counter()
            functional.linear(x, weight[:rows])
            times.append(time.perf_counter() - began)
        return min(times) * len(weight) / rows / tokens

    return quickest(1, len(weight)) + PROMPT_TOKENS_PER_REPLY_TOKEN * quickest(chunk, slice_rows)
