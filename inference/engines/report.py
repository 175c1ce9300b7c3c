"""Prints, as JSON, the engine that each device would get. `hotloop doctor` reads it."""

import json
import os

import torch

from inference.device import device_name
from inference.engines.monokernel.plan import device_obstacle
from inference.engines.selection import without_monokernel


def _describe(device: torch.device) -> dict[str, object]:
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    else:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    obstacle = device_obstacle(device)
    return {
        "name": device_name(device),
        "kind": device.type,
        "memory_bytes": memory,
        "engine": "torch" if obstacle else "monokernel",
        "reason": without_monokernel(obstacle) if obstacle else "It takes models in bfloat16.",
    }


if __name__ == "__main__":
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    devices = [_describe(device) for device in (*gpus, torch.device("cpu"))]
    print(json.dumps({"torch": torch.__version__, "devices": devices}))
