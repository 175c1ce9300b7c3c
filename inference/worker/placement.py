"""Fits a model on one device, and loads it there. ranks.py does the same on several."""

from functools import partial
from pathlib import Path

import torch

from inference.budget import Budget
from inference.engines.cache import KVCache
from inference.engines.protocol import DraftingEngine
from inference.engines.reference.model import Model
from inference.engines.selection import best_engine, best_model, precisions
from inference.memory import free_bytes
from inference.models.loading.config import read_architecture
from inference.models.loading.load import load_weights
from inference.worker.options import Options


class OneDevice:
    """Making one reads only config.json, and raises if the model won't fit."""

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
