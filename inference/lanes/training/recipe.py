"""The trainable lane model, and how every variant of it is trained, measured and saved."""

import json
import math
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from inference.engines.reference.model import rotary_table, rotate
from inference.lanes.schedule import Communicator, Module, through_lanes
from inference.lanes.training.corpus import END_OF_TEXT
from inference.models.architecture import Architecture, LayerSpec, Rotary

SPREAD = 0.02
THETA = 10_000.0
SIZES = Architecture(
    hidden=256,
    layers=(LayerSpec(768),) * 8,
    heads=8,
    kv_heads=8,
    head_dim=32,
    vocab=4096,
    context=256,
    rotary=Rotary.unscaled(THETA, 32),
    norm_eps=1e-6,
    tied_embeddings=True,
)
LEARNING_RATE = 2e-3
WARM_UP_SHARE = 0.1
HELD_OUT_BATCHES = 32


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


def train(network: Network, tokens: Tensor, steps: int, batch: int, seed: int) -> None:
    """Trains with AdamW, a warm-up and cosine decay. A seed gives all variants the same batches."""
    tensors = list(network.tensors.values())
    groups = [
        {"params": [t for t in tensors if t.dim() == dims], "weight_decay": decay}
        for dims, decay in ((2, 0.1), (1, 0.0))
    ]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)
    windows = tokens.unfold(0, network.sizes.context + 1, 1)
    generator = torch.Generator().manual_seed(seed)
    starts = torch.randint(len(windows), (steps, batch), generator=generator).to(tokens.device)
    for step, chosen in enumerate(starts):
        warmth = min(1, (step + 1) / (WARM_UP_SHARE * steps))
        for group in optimiser.param_groups:
            group["lr"] = LEARNING_RATE * warmth * (1 + math.cos(math.pi * step / steps)) / 2
        _loss(network, windows[chosen]).backward()
        torch.nn.utils.clip_grad_norm_(tensors, 1.0)
        optimiser.step()
        optimiser.zero_grad()


@torch.no_grad()
def held_out_loss(network: Network, tokens: Tensor, batch: int) -> float:
    """Returns the loss in nats a token, over windows spread evenly through the files."""
    windows = tokens.unfold(0, network.sizes.context + 1, network.sizes.context)
    windows = windows[:: math.ceil(len(windows) / (HELD_OUT_BATCHES * batch))]
    return sum(float(_loss(network, w)) * len(w) for w in windows.split(batch)) / len(windows)


def save(network: Network, tokenizer: Tokenizer, folder: Path) -> None:
    sizes = network.sizes
    config = {
        # Other programs would run a model of the type `llama` without its lanes.
        "model_type": "llama_lanes" if sizes.lanes > 1 else "llama",
        "lanes": sizes.lanes,
        "lane_delay": sizes.lane_delay,
        "hidden_size": sizes.hidden,
        "intermediate_size": sizes.intermediate,
        "num_hidden_layers": len(sizes.layers),
        "num_attention_heads": sizes.heads,
        "num_key_value_heads": sizes.kv_heads,
        "head_dim": sizes.head_dim,
        "vocab_size": sizes.vocab,
        "max_position_embeddings": sizes.context,
        "rope_theta": THETA,
        "rms_norm_eps": sizes.norm_eps,
        "tie_word_embeddings": True,
        "eos_token_id": tokenizer.token_to_id(END_OF_TEXT),
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    tokenizer.save(str(folder / "tokenizer.json"))
    tensors = {f"model.{name}.weight": t.detach().cpu() for name, t in network.tensors.items()}
    save_file(tensors, folder / "model.safetensors")


def _loss(network: Network, windows: Tensor) -> Tensor:
    with torch.autocast("cuda", torch.bfloat16, enabled=windows.is_cuda):
        logits = network.logits(windows[:, :-1])
    return functional.cross_entropy(logits.flatten(0, 1).float(), windows[:, 1:].flatten())
