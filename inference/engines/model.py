"""The Llama, Qwen2 and Qwen3 forward pass in plain torch: the reference for every kernel."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from inference.architecture import Rotary
from inference.engines.cache import KVCache
from inference.weights import Layer, Linear, Weights

# Not cuDNN's, which builds a new plan for every length.
ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def rotary_table(rotary: Rotary, positions: int, device: torch.device) -> Tensor:
    """[positions, head_dim / 2, (cos, sin)] in float32."""
    frequencies = torch.tensor(rotary.frequencies, dtype=torch.float32, device=device)
    angles = torch.outer(torch.arange(positions, dtype=torch.float32, device=device), frequencies)
    return torch.stack([angles.cos(), angles.sin()], dim=-1) * rotary.magnitude


def rotate(x: Tensor, turns: Tensor) -> Tensor:
    """x: [heads, tokens, head_dim]. Dimension d turns together with d + head_dim / 2."""
    first, second = x.float().chunk(2, dim=-1)
    cos, sin = turns.unbind(-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(x.dtype)


def project(x: Tensor, linear: Linear) -> Tensor:
    if not (x.is_cpu and x.dtype == torch.float32):
        return functional.linear(x, linear.weight, linear.bias)
    # For a few tokens, these two forms were twice as fast as `linear` on an AMD processor.
    if len(x) == 1 and torch.backends.mkldnn.is_available():
        product = functional.linear(x.to_mkldnn(), linear.weight).to_dense()
    else:
        product = (linear.weight @ x.T).T.contiguous()
    return product if linear.bias is None else product + linear.bias


def causal_mask(start: int, end: int, device: torch.device) -> Tensor | None:
    """Which of the positions before `end` each of those from `start` on may see."""
    if end - start == 1:
        return None
    if device.type == "cuda":  # flash attention takes this kind of mask, and no other
        from torch.nn.attention.bias import causal_lower_right

        return causal_lower_right(end - start, end)
    return torch.ones(end - start, end, dtype=torch.bool, device=device).tril(start)


class Model:
    def __init__(self, weights: Weights, context: int) -> None:
        self.weights = weights
        self.sizes = weights.architecture
        self.dtype = weights.dtype  # of the weights that a pass reads
        self.context = context  # no cache that it is given may hold more
        self.turns = rotary_table(self.sizes.rotary, context, weights.device)

    @torch.inference_mode()
    @sdpa_kernel(ATTENTION)
    def forward(self, tokens: Sequence[int], cache: KVCache) -> Tensor:
        """Appends the tokens to the cache, and returns their final states: [tokens, hidden]."""
        start, end = len(cache.tokens), len(cache.tokens) + len(tokens)
        device = self.weights.device
        x = self.weights.embedding[torch.tensor(tokens, device=device)]
        visible = causal_mask(start, end, device)
        for layer, entries in zip(self.weights.layers, cache.entries[..., :end, :], strict=True):
            x = x + self._attend(layer, self._norm(x, layer.attention_norm), entries, visible)
            x = x + self._feed_forward(layer, self._norm(x, layer.mlp_norm))
        cache.tokens.extend(tokens)
        return x

    @torch.inference_mode()
    def logits(self, states: Tensor) -> Tensor:
        """[tokens, hidden] to [tokens, vocab], in float32."""
        normed = self._norm(states, self.weights.final_norm)
        return project(normed, Linear(self.weights.head)).float()

    def first_layers(self, count: int) -> "Model":
        """The start of this model, to time when whole passes would take too long."""
        layers = self.weights.layers[:count]
        sizes = replace(self.sizes, layers=len(layers))
        return Model(replace(self.weights, layers=layers, architecture=sizes), self.context)

    def _attend(self, layer: Layer, x: Tensor, entries: Tensor, visible: Tensor | None) -> Tensor:
        """entries: [(keys, values), kv_heads, positions, head_dim], ending in room for x."""
        sizes = self.sizes
        count, end = len(x), entries.shape[2]
        heads = project(x, layer.qkv).view(count, -1, sizes.head_dim).transpose(0, 1)
        query, key, value = heads.split([sizes.heads, sizes.kv_heads, sizes.kv_heads])
        if layer.query_norm is not None and layer.key_norm is not None:
            query, key = self._norm(query, layer.query_norm), self._norm(key, layer.key_norm)
        turns = self.turns[end - count : end]
        entries[0, :, -count:] = rotate(key, turns)
        entries[1, :, -count:] = value
        attended = functional.scaled_dot_product_attention(
            rotate(query, turns)[None], entries[:1], entries[1:], visible, enable_gqa=True
        )
        return project(attended[0].transpose(0, 1).reshape(count, -1), layer.output)

    def _feed_forward(self, layer: Layer, x: Tensor) -> Tensor:
        gate, up = project(x, layer.gate_up).chunk(2, dim=-1)
        return project(functional.silu(gate) * up, layer.down)

    def _norm(self, x: Tensor, gain: Tensor) -> Tensor:
        return functional.rms_norm(x, gain.shape, gain, self.sizes.norm_eps)
