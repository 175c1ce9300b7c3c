"""A matrix times up to 16 tokens, with the norm before it and the step after it in one kernel."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from inference.engines.fused.where import span
from inference.weights import Linear

NARROW = 16  # tokens: the least that the tensor cores take
MANY_OUTPUTS = 4800


@triton.jit
def project_kernel(
    where: tl.tensor,
    x: tl.tensor,
    gain: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    eps: tl.constexpr,
    inputs: tl.constexpr,
    outputs: tl.constexpr,
    gated: tl.constexpr,
    adds: tl.constexpr,
    shares: tl.constexpr,
    block_n: tl.constexpr,
    block_k: tl.constexpr,
) -> None:
    """Each warp takes a share of the columns, since a tile this small has no rows to share."""
    _, count = span(where)
    tokens = tl.arange(0, 16)
    rows = tl.program_id(0) * block_n + tl.arange(0, block_n)
    share_starts = tl.arange(0, shares)[:, None, None] * block_k
    row_starts = weight + tl.minimum(rows, outputs - 1).to(tl.int64)[None, None, :] * inputs
    firsts = tl.zeros((shares, 16, block_n), tl.float32)
    seconds = tl.zeros((shares, 16, block_n), tl.float32)
    squares = tl.zeros((shares, 16), tl.float32)
    # The norm's scale comes after the product. Until then, this keeps float16 from overflowing.
    headroom: tl.constexpr = 32.0
    for start in range(0, inputs, shares * block_k):
        across = start + share_starts + tl.arange(0, block_k)[None, None, :]
        down = start + share_starts + tl.arange(0, block_k)[None, :, None]
        wanted = (tokens < count)[None, :, None] & (across < inputs)
        part = tl.load(x + tokens[None, :, None] * inputs + across, wanted, 0)
        if gain is not None:
            exact = part.to(tl.float32)
            squares += tl.sum(exact * exact, 2)
            gains = tl.load(gain + across, across < inputs, 0).to(tl.float32) / headroom
            part = (exact * gains).to(part.dtype)
        firsts = tl.dot(part, tl.load(row_starts + down, down < inputs, 0), firsts)
        if gated:
            ups = tl.load(row_starts + outputs * inputs + down, down < inputs, 0)
            seconds = tl.dot(part, ups, seconds)
    first, second = tl.sum(firsts, 0), tl.sum(seconds, 0)
    if gain is not None:
        scale = headroom * tl.rsqrt(tl.sum(squares, 0) / inputs + eps)[:, None]
        first, second = first * scale, second * scale
    tokens = tokens[:, None]
    if bias is not None:
        first += tl.load(bias + rows, rows < outputs)[None, :]
        if gated:
            second += tl.load(bias + outputs + rows, rows < outputs)[None, :]
    if gated:
        first = first * tl.sigmoid(first) * second
    places, real = (
        out + tokens * outputs + rows[None, :],
        (tokens < count) & (rows < outputs)[None, :],
    )
    if adds:
        first += tl.load(places, real)
    tl.store(places, first, real)


def _tiling(outputs: int, *, normed: bool) -> dict[str, int]:
    """Found on an H100. With few outputs there are few programs, so each needs more in flight."""
    if outputs >= MANY_OUTPUTS:
        return {"shares": 1, "num_warps": 1, "block_n": 32, "num_stages": 4}
    stages = 3 if normed or torch.version.hip else 6  # six need 80 KiB of shared memory
    return {"shares": 4, "num_warps": 4, "block_n": 16, "num_stages": stages}


def project(
    where: Tensor,
    x: Tensor,
    linear: Linear,
    norm: tuple[Tensor, float] | None = None,
    *,
    gated: bool = False,
    onto: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """norm: a gain and an epsilon. gated: the rows are gates, then ups. onto: is added to."""
    inputs, outputs = linear.weight.shape[1], len(linear.weight) // (1 + gated)
    out = x.new_empty(len(x), outputs, dtype=dtype) if onto is None else onto
    gain, eps = norm or (None, 0.0)
    tiles = _tiling(outputs, normed=norm is not None)
    project_kernel[(triton.cdiv(outputs, tiles["block_n"]),)](
        *(where, x, gain, linear.weight, linear.bias, out),
        *(eps, inputs, outputs, gated, onto is not None),
        block_k=64,
        **tiles,
    )
    return out
