"""The forward pass in plain torch: the reference for every kernel."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from inference.engines.cache import KVCache
from inference.engines.support import DENSE_FEATURES, Support
from inference.models.architecture import Experts, LayerSpec, Rotary
from inference.models.formats.matrix import STEP_VALUES
from inference.models.weights import Layer, Linear, Weights

SUPPORT = Support(
    DENSE_FEATURES
    | {"experts", "normalised", "window", "rotated"}
    | {"attention_scale", "residual_scale", "embedding_scale", "logit_scale"},
    weight_formats=frozenset({"float32", "bfloat16", "float16", "int8", "int4", "fp8"}),
    cache_formats=frozenset({"float32", "bfloat16", "float16", "fp8"}),
)
# Not cuDNN's, which builds a new plan for every length.
ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
SMALL_MATRIX = 1 << 17  # values. oneDNN takes longer to set a smaller product up than to do it


def rotary_table(rotary: Rotary, positions: int, device: torch.device) -> Tensor:
    """Returns the rotary embedding's table: [positions, head_dim / 2, (cos, sin)] in float32."""
    frequencies = torch.tensor(rotary.frequencies, dtype=torch.float32, device=device)
    angles = torch.outer(torch.arange(positions, dtype=torch.float32, device=device), frequencies)
    return torch.stack([angles.cos(), angles.sin()], dim=-1) * rotary.magnitude


def rotate(x: Tensor, turns: Tensor) -> Tensor:
    """Rotates x: [heads, tokens, head_dim]. Dimension d turns together with d + head_dim / 2."""
    first, second = x.float().chunk(2, dim=-1)
    cos, sin = turns.unbind(-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(x.dtype)


def project(x: Tensor, linear: Linear) -> Tensor:
    """Applies a linear layer. A quantised matrix is decoded a few rows at a time, never whole."""
    matrix = linear.matrix
    if matrix.scales is None:
        return _multiply(x, matrix.values, linear.bias)
    step = max(1, STEP_VALUES[x.device.type] // matrix.columns)
    parts = (matrix[row : row + step].decoded(x.dtype) for row in range(0, matrix.rows, step))
    product = torch.cat([_multiply(x, part, None) for part in parts], dim=-1)
    return product if linear.bias is None else product + linear.bias


def _multiply(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not (x.is_cpu and x.dtype == torch.float32) or weight.numel() < SMALL_MATRIX:
        return functional.linear(x, weight, bias)
    # For a few tokens, these two forms were twice as fast as `linear` on an AMD processor.
    if len(x) == 1 and torch.backends.mkldnn.is_available():
        product = functional.linear(x.to_mkldnn(), weight).to_dense()
    else:
        product = (weight @ x.T).T.contiguous()
    return product if bias is None else product + bias


def mlp(x: Tensor, gate_up: Linear, down: Linear) -> Tensor:
    gate, up = project(x, gate_up).chunk(2, dim=-1)
    return project(functional.silu(gate) * up, down)


def route(logits: Tensor, experts: Experts) -> tuple[Tensor, Tensor]:
    """Returns each token's experts and their weights, both [tokens, chosen]."""
    best, ids = logits.topk(experts.chosen)
    return ids, best.softmax(-1) if experts.normalised else logits.softmax(-1).gather(-1, ids)


def causal_mask(start: int, end: int, window: int | None, device: torch.device) -> Tensor | None:
    """Returns which positions before `end` each position from `start` on may attend to."""
    if window and end > window:
        everything = torch.ones(end - start, end, dtype=torch.bool, device=device)
        return everything.tril(start).triu(start + 1 - window)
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
        self.context = context  # no cache that it is given may hold more
        self.turns = rotary_table(self.sizes.rotary, context, weights.device)

    @torch.inference_mode()
    @sdpa_kernel(ATTENTION)
    def forward(self, tokens: Sequence[int], cache: KVCache) -> Tensor:
        """Appends the tokens to the cache, and returns their final states: [tokens, hidden]."""
        end = len(cache.tokens) + len(tokens)
        x = self.embed(tokens)
        each = zip(self.sizes.layers, self.weights.layers, cache.entries[..., :end, :], strict=True)
        for spec, layer, entries in each:
            attended = self._attend(spec, layer, self._norm(x, layer.attention_norm), entries)
            x = x.add(attended, alpha=spec.residual_scale)
            fed = self._feed_forward(spec, layer, self._norm(x, layer.mlp_norm))
            x = x.add(fed, alpha=spec.residual_scale)
        cache.tokens.extend(tokens)
        return x

    def embed(self, tokens: Sequence[int]) -> Tensor:
        ids = torch.tensor(tokens, device=self.weights.device)
        return self.weights.embedding[ids] * self.sizes.embedding_scale

    @torch.inference_mode()
    def logits(self, states: Tensor) -> Tensor:
        """Turns final states [tokens, hidden] into logits [tokens, vocab], in float32."""
        normed = self._norm(states, self.weights.final_norm)
        return project(normed, Linear(self.weights.head)).float().mul_(self.sizes.logit_scale)

    def first_layers(self, count: int) -> "Model":
        """Returns a model of only the first layers, to time when whole passes take too long."""
        layers = self.weights.layers[:count]
        sizes = replace(self.sizes, layers=self.sizes.layers[:count])
        return Model(replace(self.weights, layers=layers, architecture=sizes), self.context)

    def _attend(self, spec: LayerSpec, layer: Layer, x: Tensor, entries: Tensor) -> Tensor:
        """Runs attention, and stores x's keys and values at the end of `entries`."""
        # The shape of `entries` is [(keys, values), kv_heads, positions, head_dim].
        sizes = self.sizes
        count, end = len(x), entries.shape[2]
        heads = project(x, layer.qkv).view(count, -1, sizes.head_dim).transpose(0, 1)
        query, key, value = heads.split([sizes.heads, sizes.kv_heads, sizes.kv_heads])
        if layer.query_norm is not None and layer.key_norm is not None:
            query, key = self._norm(query, layer.query_norm), self._norm(key, layer.key_norm)
        if spec.rotated:
            turns = self.turns[end - count : end]
            query, key = rotate(query, turns), rotate(key, turns)
        entries[:, :, -count:] = self.weights.precision.cache.encode(torch.stack([key, value]))
        keys, values = entries.to(x.dtype).split(1)
        visible = causal_mask(end - count, end, spec.window, x.device)
        attended = functional.scaled_dot_product_attention(
            query[None], keys, values, visible, scale=sizes.score_scale(spec), enable_gqa=True
        )
        return project(attended[0].transpose(0, 1).reshape(count, -1), layer.output)

    def _feed_forward(self, spec: LayerSpec, layer: Layer, x: Tensor) -> Tensor:
        if spec.experts is None or layer.router is None:
            return mlp(x, layer.gate_up, layer.down)
        ids, shares = self._route(functional.linear(x.float(), layer.router.float()), spec.experts)
        mixed = torch.zeros_like(x, dtype=torch.float32)
        for expert in ids.unique().tolist():
            tokens, places = torch.where(ids == expert)
            gate_up, down = Linear(layer.gate_up.matrix[expert]), Linear(layer.down.matrix[expert])
            mixed[tokens] += mlp(x[tokens], gate_up, down) * shares[tokens, places, None]
        return mixed.to(x.dtype)

    _route = staticmethod(route)  # a subclass can watch the choices, or impose its own

    def _norm(self, x: Tensor, gain: Tensor) -> Tensor:
        return functional.rms_norm(x, gain.shape, gain, self.sizes.norm_eps)
