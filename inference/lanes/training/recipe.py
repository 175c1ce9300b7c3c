"""Trains, measures and saves every variant in the same way."""

import json
import math
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from inference.lanes.training.corpus import END_OF_TEXT
from inference.lanes.training.network import Network
from inference.models.architecture import Architecture, LayerSpec, Rotary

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
