"""Trains, measures and saves every variant of the lane model in one way, on local source code."""

import json
import math
import random
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import Tensor
from torch.nn import functional

from inference.engines.reference.model import rotary_table, rotate
from inference.errors import InferenceError
from inference.lanes.schedule import Communicator, Module, through_lanes
from inference.models.architecture import Architecture, LayerSpec, Rotary

END_OF_TEXT = "<|endoftext|>"
MOST_CHARACTERS = 50_000_000
HELD_OUT_EVERY = 20  # files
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


@dataclass(frozen=True)
class Corpus:
    tokenizer: Tokenizer
    training: Tensor
    held_out: Tensor


def read_corpus(folder: Path, vocab: int, least_tokens: int) -> Corpus:
    """Tokenises the folder's source code, and holds some files out."""
    texts = _distinct_texts(folder)
    held_out = texts[::HELD_OUT_EVERY]
    del texts[::HELD_OUT_EVERY]
    tokenizer = _learn_tokenizer(texts, vocab)

    def encode(files: list[str]) -> Tensor:
        encodings = tokenizer.encode_batch_fast([text + END_OF_TEXT for text in files])
        tokens = torch.tensor([token for encoding in encodings for token in encoding.ids])
        if len(tokens) < least_tokens:
            problem = f"{folder} has too little Python to train on and to hold some out."
            raise InferenceError("no_corpus", f"{problem} Name a larger --source.")
        return tokens

    return Corpus(tokenizer, encode(texts), encode(held_out))


def _distinct_texts(folder: Path) -> list[str]:
    found = folder.rglob("*.py")
    paths = sorted(path for path in found if "site-packages" not in path.relative_to(folder).parts)
    random.Random(0).shuffle(paths)
    texts, room = dict[str, None](), MOST_CHARACTERS
    for path in paths:
        with suppress(OSError, UnicodeError):
            text = path.read_text(encoding="utf-8-sig")
            if (room := room - len(text)) < 0:
                break
            texts[text] = None
    return list(texts)


def _learn_tokenizer(texts: list[str], vocab: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab,
        special_tokens=[END_OF_TEXT],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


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
