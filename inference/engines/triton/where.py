"""Holds what changes between replays of a graph, which the kernels read from the device."""

import triton
import triton.language as tl
from torch import Tensor

from inference.engines.cache import KVCache

FIELDS = 4


def describe(cache: KVCache, count: int, anchor: Tensor) -> list[int]:
    """Describes a pass, with the cache as a distance from `anchor`, so a graph serves any cache.

    `anchor` is any tensor of the cache's type.
    """
    distance = (cache.entries.data_ptr() - anchor.data_ptr()) // anchor.itemsize
    return [len(cache.tokens), count, cache.capacity, distance]


@triton.jit
def span(where: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Returns the position of the pass's first token, and how many of its rows are real tokens."""
    return tl.load(where).to(tl.int32), tl.load(where + 1).to(tl.int32)


@triton.jit
def cached_head(
    where: tl.tensor, anchor: tl.tensor, index: tl.tensor, head_dim: tl.constexpr
) -> tl.tensor:
    """Returns where one head's keys or values start. `index` counts over [layer, kind, kv head]."""
    return anchor + tl.multiple_of(tl.load(where + 3) + index * tl.load(where + 2) * head_dim, 16)
