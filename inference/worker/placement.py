"""Fits a model on one device, or on several for `--ranks`, and loads it there."""

import logging
import os
from functools import partial
from pathlib import Path
from typing import NoReturn

import torch

from inference.budget import Budget
from inference.engines.cache import KVCache
from inference.engines.protocol import DraftingEngine
from inference.engines.reference.model import Model
from inference.engines.selection import best_engine, best_model, precisions
from inference.engines.torch_engine import TorchEngine
from inference.errors import InferenceError
from inference.flags import Flags
from inference.lanes.group import RankGroup
from inference.lanes.rank import RankSetup
from inference.lanes.schedule import DistributedCommunicator
from inference.lanes.shares import check_ranks, share_of_sizes
from inference.memory import free_bytes
from inference.models.loading.config import read_architecture
from inference.models.loading.hub import locate, locate_default
from inference.models.loading.load import load_weights
from inference.models.precision import Precision
from inference.worker.options import Options

log = logging.getLogger(__name__)


class OneDevice:
    """Places a model on one device. Creating this reads only config.json, and checks the fit."""

    model: Model

    def __init__(self, options: Options, device: torch.device, folder: Path) -> None:
        self._device, self._folder = device, folder
        sizes = read_architecture(folder)
        choices = partial(precisions, device=device, sizes=sizes, folder=folder)
        self.budget = Budget(sizes, device.type, self.free_bytes(), choices)
        self.fit = self.budget.fit(options.flags)

    def free_bytes(self) -> int:
        return free_bytes(self._device)

    def load(self) -> None:
        weights = load_weights(self._folder, self._device, self.fit.precision)
        self.model = best_model(weights, self.fit.context)

    def new_cache(self, capacity: int) -> KVCache:
        return KVCache(self.model.weights, capacity)

    def engine(self, read_ceiling: float) -> tuple[DraftingEngine, str]:
        return best_engine(self.model, read_ceiling)


class SeveralDevices:
    """Places a model on ranks: the GPUs from `device` on, or processes that share a CPU's cores."""

    model: RankGroup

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
        """Returns each rank's free bytes. Only the first GPU is asked, as asking takes memory."""
        first = self._devices[0]
        return free_bytes(first) // self._devices.count(first)

    def load(self) -> None:
        threads = max(torch.get_num_threads() // len(self._devices), 1)
        precision, context = self.fit.precision, self.fit.context
        setup = RankSetup(
            self._folder, self._devices, precision, context, threads, DistributedCommunicator()
        )
        self.model = RankGroup(setup, _give_up)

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
    """Exits at once, since nothing gentler is sure to end a thread that is stuck in a transfer."""
    log.error("%s This worker ends, and another or its successor finishes its request.", reason)
    os._exit(1)


def place_model(options: Options, device: torch.device, folder: Path) -> OneDevice | SeveralDevices:
    """Plans where the model goes, and refuses one that doesn't fit. It loads nothing."""
    return (SeveralDevices if options.ranks > 1 else OneDevice)(options, device, folder)


def locate_model(
    options: Options, device: torch.device, *, weights: bool = True
) -> tuple[str, Path]:
    """Returns the model's name and folder. One that doesn't fit is refused before its download."""
    fits = partial(place_model, options, device)
    if options.model is None:
        return locate_default(device.type, fits, weights=weights)
    return options.model, locate(options.model, fits, weights=weights)
