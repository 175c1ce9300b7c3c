"""Fits a model on several devices, and loads it there, for `--ranks`."""

import logging
import os
from pathlib import Path
from typing import NoReturn

import torch

from inference.budget import Budget
from inference.engines.cache import KVCache
from inference.engines.protocol import DraftingEngine
from inference.engines.selection import precisions
from inference.engines.torch_engine import TorchEngine
from inference.errors import InferenceError
from inference.flags import Flags
from inference.lanes.group import Group
from inference.lanes.link import DistributedLink
from inference.lanes.rank import Setup
from inference.lanes.shares import check_ranks, share_of_sizes
from inference.memory import free_bytes
from inference.models.loading.config import read_architecture
from inference.models.precision import Precision
from inference.worker.options import Options

log = logging.getLogger(__name__)


class SeveralDevices:
    """Its ranks are the GPUs from `device` on, or processes that share the CPU's cores."""

    model: Group

    def __init__(self, options: Options, device: torch.device, folder: Path) -> None:
        ranks, sizes = options.ranks, read_architecture(folder)

        def choices(flags: Flags) -> list[Precision]:
            return precisions(flags, device, sizes, folder, ranks)

        choices(options.flags)  # what ranks can't run at all is said first
        check_ranks(sizes, ranks)
        self._folder = folder
        self._devices = _gpus(device, ranks) if device.type == "cuda" else (device,) * ranks
        self.budget = Budget(share_of_sizes(sizes, ranks), device.type, self.free_bytes(), choices)
        self.fit = self.budget.fit(options.flags)

    def free_bytes(self) -> int:
        """For each rank. The first GPU stands for all, since asking one takes memory there."""
        first = self._devices[0]
        return free_bytes(first) // self._devices.count(first)

    def load(self) -> None:
        threads = max(torch.get_num_threads() // len(self._devices), 1)
        precision, context = self.fit.precision, self.fit.context
        setup = Setup(self._folder, self._devices, precision, context, threads, DistributedLink())
        self.model = Group(setup, _give_up)

    def new_cache(self, capacity: int) -> KVCache:
        return self.model.new_cache(capacity)

    def engine(self, read_ceiling: float) -> tuple[DraftingEngine, str]:
        reason = f"It runs on plain torch, across {len(self._devices)} ranks."
        return TorchEngine(self.model, self.model.pass_costs), reason


def _gpus(first: torch.device, ranks: int) -> tuple[torch.device, ...]:
    if first.index + ranks > (count := torch.cuda.device_count()):
        raise InferenceError(
            "no_device",
            f"{ranks} ranks need the GPUs from {first} to cuda:{first.index + ranks - 1}, and this "
            f"machine has {count}. Choose fewer --ranks.",
        )
    return tuple(torch.device("cuda", first.index + rank) for rank in range(ranks))


def _give_up(reason: str) -> NoReturn:
    """The serving thread may be stuck in a transfer, so nothing gentler is sure to end it."""
    log.error("%s This worker ends, and another or its successor finishes its request.", reason)
    os._exit(1)
