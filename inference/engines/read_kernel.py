"""A Triton kernel that does nothing but read."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

BLOCK = 8192


@triton.jit
def _read_blocks(source: tl.tensor, largest: tl.tensor, block: tl.constexpr) -> None:
    index = tl.program_id(0)
    words = tl.load(source + index.to(tl.int64) * block + tl.arange(0, block))
    tl.store(largest + index, tl.max(words))


def reader(size: int, device: torch.device) -> tuple[Callable[[], object], int]:
    """A function that reads about `size` random bytes, and the exact count."""
    blocks = size // (4 * BLOCK)
    source = torch.randint(0, 1 << 30, (blocks * BLOCK,), dtype=torch.int32, device=device)
    largest = torch.empty(blocks, dtype=torch.int32, device=device)
    return lambda: _read_blocks[(blocks,)](source, largest, BLOCK, num_warps=8), source.nbytes
