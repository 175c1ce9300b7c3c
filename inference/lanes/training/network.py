"""The lane model for training: a batch at a time, all lanes at once, under a checkpoint's names."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from inference.engines.reference.model import rotary_table, rotate
from inference.lanes.schedule import Communicator, Module, through_lanes
from inference.models.architecture import Architecture

SPREAD = 0.02


class Network:
    """A trainable lane model. A seed gives the same first weights whatever the lanes are."""

    def __init__(self, sizes: Architecture, seed: int, device: torch.device) -> None:
        self.sizes = sizes
        self._turns = rotary_table(sizes.rotary, sizes.context, device)
        generator = torch.Generator().manual_seed(seed)

        def drawn(rows: int, columns: int, spread: float = SPREAD) -> Tensor:
            return torch.randn(rows, columns, generator=generator) * spread

        hidden, last = sizes.hidden, SPREAD / math.sqrt(2 * len(sizes.layers))
        tensors = {"embed_tokens": drawn(sizes.vocab, hidden), "norm": torch.ones(hidden)}
        for index in range(len(sizes.layers)):
            layer = {
                "input_layernorm": torch.ones(hidden),
                "self_attn.q_proj": drawn(sizes.query_width, hidden),
                "self_attn.k_proj": drawn(sizes.kv_width, hidden),
                "self_attn.v_proj": drawn(sizes.kv_width, hidden),
                "self_attn.o_proj": drawn(hidden, sizes.query_width, last),
                "post_attention_layernorm": torch.ones(hidden),
                "mlp.gate_proj": drawn(sizes.intermediate, hidden),
                "mlp.up_proj": drawn(sizes.intermediate, hidden),
                "mlp.down_proj": drawn(hidden, sizes.intermediate, last),
            }
            tensors |= {f"layers.{index}.{name}": tensor for name, tensor in layer.items()}
        self.tensors = {name: t.to(device).requires_grad_() for name, t in tensors.items()}

    def logits(self, tokens: Tensor) -> Tensor:
        """Turns tokens [batch, positions] into logits [batch, positions, vocab]."""
        sizes, embedding = self.sizes, self.tensors["embed_tokens"]
        modules: list[Module] = [
            partial(module, f"layers.{index}")
            for index in range(len(sizes.layers))
            for module in (self._attention, self._mlp)
        ]
        streams = functional.embedding(tokens, embedding).expand(sizes.lanes, -1, -1, -1)
        states = through_lanes(streams, modules, sizes.lanes, sizes.lane_delay, Communicator())
        return self._norm(states, "norm") @ embedding.T

    def _attention(self, layer: str, streams: Tensor) -> Tensor:
        x, turns = self._norm(streams, f"{layer}.input_layernorm"), self._turns[: streams.shape[2]]
        query, key, value = (  # [lanes * batch, a lane's heads, positions, head_dim]
            self._spread(x, f"{layer}.self_attn.{name}_proj")
            .flatten(0, 1)
            .unflatten(-1, (-1, self.sizes.head_dim))
            .transpose(1, 2)
            for name in "qkv"
        )
        attended = functional.scaled_dot_product_attention(
            rotate(query, turns), rotate(key, turns), value, is_causal=True, enable_gqa=True
        )
        attended = attended.transpose(1, 2).reshape(*streams.shape[:3], -1)
        return self._gather(attended, f"{layer}.self_attn.o_proj")

    def _mlp(self, layer: str, streams: Tensor) -> Tensor:
        x = self._norm(streams, f"{layer}.post_attention_layernorm")
        gate, up = (self._spread(x, f"{layer}.mlp.{name}_proj") for name in ("gate", "up"))
        return self._gather(functional.silu(gate) * up, f"{layer}.mlp.down_proj")

    def _spread(self, x: Tensor, name: str) -> Tensor:
        """Projects x with each lane's own rows of the matrix (column-parallel)."""
        weight = self.tensors[name].unflatten(0, (self.sizes.lanes, -1))
        return torch.einsum("lbti,loi->lbto", x, weight)

    def _gather(self, x: Tensor, name: str) -> Tensor:
        """Projects x with each lane's own columns of the matrix (row-parallel)."""
        weight = self.tensors[name].unflatten(1, (self.sizes.lanes, -1))
        return torch.einsum("lbti,oli->lbto", x, weight).float()

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return functional.rms_norm(x, x.shape[-1:], self.tensors[name], self.sizes.norm_eps)
