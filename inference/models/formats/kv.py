"""How the KV cache stores keys and values: as the activations' own floats, or as 8-bit ones."""

from dataclasses import dataclass

import torch
from torch import Tensor

from inference.models.formats.fp8 import E4M3, LARGEST


@dataclass(frozen=True)
class CacheFormat:
    """A KV cache's type. A pass reads its own entries as stored, so its width changes nothing."""

    dtype: torch.dtype

    @property
    def name(self) -> str:
        return "fp8" if self.dtype == E4M3 else str(self.dtype).removeprefix("torch.")

    def encode(self, entries: Tensor) -> Tensor:
        """Rounds entries to the nearest. In fp8 there is no scale, and magnitudes stop at 448."""
        return (entries.clamp(-LARGEST, LARGEST) if self.dtype == E4M3 else entries).to(self.dtype)


FP8_CACHE = CacheFormat(E4M3)
