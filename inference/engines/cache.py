"""The KV cache that every engine reads and writes."""

from collections.abc import Sequence

import torch

from inference.models.weights import Weights

BLOCK = 128


class KVCache:
    """Holds the keys and values of `tokens`. The entries past those are garbage, and may be NaN."""

    def __init__(self, weights: Weights, capacity: int) -> None:
        sizes = weights.architecture
        shape = (len(sizes.layers), 2, sizes.kv_heads, capacity, sizes.head_dim)
        self.entries = torch.empty(
            shape, dtype=weights.precision.cache.dtype, device=weights.device
        )
        self.capacity = capacity
        self.tokens: list[int] = []

    def reusable(self, prompt: Sequence[int]) -> int:
        """Counts the prompt's cached tokens, but never its last, whose logits are needed."""
        shared = min(len(self.tokens), len(prompt) - 1)
        start = 0  # whole blocks are compared at once, since every keystroke waits for this
        while (end := start + BLOCK) <= shared and self.tokens[start:end] == [*prompt[start:end]]:
            start = end
        return next((i for i in range(start, shared) if self.tokens[i] != prompt[i]), shared)

    def copy_entries(self, source: "KVCache", positions: slice) -> None:
        self.entries[..., positions, :] = source.entries[..., positions, :]

    def keep(self, length: int, later: Sequence[int]) -> None:
        """Keeps the first `length` entries, and after them those whose places `later` lists."""
        for position, place in enumerate(later, start=length):
            if place != position:
                self.entries[..., position, :] = self.entries[..., place, :]
                self.tokens[position] = self.tokens[place]
        self.truncate(length + len(later))

    def truncate(self, length: int) -> None:
        del self.tokens[length:]
