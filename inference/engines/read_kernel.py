"""A Triton kernel that does nothing but read."""

import torch
import triton
import triton.language as tl

BLOCK = 8192


@triton.jit
def _read_blocks(source: tl.tensor, largest: tl.tensor, block: tl.constexpr) -> None:
    index = tl.program_id(0)
    words = tl.load(source + index.to(tl.int64) * block + tl.arange(0, block))
    tl.store(largest + index, tl.max(words))


def read_all(words: torch.Tensor) -> None:
    """Reads every word once. The number of words must be a multiple of BLOCK."""
    blocks = len(words) // BLOCK
    _read_blocks[(blocks,)](words, words.new_empty(blocks), BLOCK, num_warps=8)
