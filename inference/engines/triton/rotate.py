"""Norms and rotates the queries in place, and puts the keys and values in the cache."""

import triton
import triton.language as tl
from torch import Tensor

from inference.engines.triton.formats import narrowed
from inference.engines.triton.launch import launch
from inference.engines.triton.where import cached_head, span
from inference.models.architecture import Architecture
from inference.models.weights import Layer

BLOCK_TOKENS = 16


@triton.jit(do_not_specialize=["layer"])
def rotate_kernel(
    where: tl.tensor,
    anchor: tl.tensor,
    qkv: tl.tensor,
    turns: tl.tensor,
    query_gain: tl.tensor,
    key_gain: tl.tensor,
    layer: tl.tensor,
    eps: tl.constexpr,
    heads: tl.constexpr,
    kv_heads: tl.constexpr,
    head_dim: tl.constexpr,
    block: tl.constexpr,
) -> None:
    start, count = span(where)
    half: tl.constexpr = head_dim // 2
    head, dims = tl.program_id(1), tl.arange(0, half)[None, :]
    tokens = tl.program_id(0) * block + tl.arange(0, block)[:, None]
    real = tokens < count
    places = qkv + (tokens * (heads + 2 * kv_heads) + head) * head_dim + dims
    low = tl.load(places, real, 0).to(tl.float32)
    high = tl.load(places + half, real, 0).to(tl.float32)
    if head < heads + kv_heads:
        if query_gain is not None:
            gain = query_gain if head < heads else key_gain
            scale = tl.rsqrt(tl.sum(low * low + high * high, 1) / head_dim + eps)[:, None]
            low, high = (
                low * scale * tl.load(gain + dims),
                high * scale * tl.load(gain + half + dims),
            )
        if turns is not None:
            turn = turns + (start + tokens) * head_dim + tl.arange(0, head_dim)
            cos, sin = tl.split(tl.reshape(tl.load(turn, real), (block, half, 2)))
            low, high = low * cos - high * sin, high * cos + low * sin
    if head < heads:
        tl.store(places, low, real)
        tl.store(places + half, high, real)
    else:
        entries = cached_head(where, anchor, layer * 2 * kv_heads + head - heads, head_dim)
        lows = entries + (start + tokens) * head_dim + dims
        tl.store(lows, narrowed(low, anchor.dtype.element_ty), real)
        tl.store(lows + half, narrowed(high, anchor.dtype.element_ty), real)


def rotate_and_cache(
    where: Tensor,
    anchor: Tensor,
    qkv: Tensor,
    turns: Tensor | None,
    layer: Layer,
    index: int,
    sizes: Architecture,
) -> None:
    """Rotates queries and keys, unless `turns` is None, and caches the keys and values."""
    launch(
        rotate_kernel,
        (triton.cdiv(len(qkv), BLOCK_TOKENS), sizes.heads + 2 * sizes.kv_heads),
        *(where, anchor, qkv, turns, layer.query_norm, layer.key_norm, index),
        *(sizes.norm_eps, sizes.heads, sizes.kv_heads, sizes.head_dim, BLOCK_TOKENS),
    )
