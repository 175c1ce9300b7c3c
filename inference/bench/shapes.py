"""Real models' sizes with seeded random weights, for machines that can't fetch the checkpoints.

Speed does not depend on the weights' values. These are inputs for benchmarks and tests only.
"""

import torch
from torch import Tensor

from inference.architecture import Architecture, Rotary
from inference.weights import Layer, Linear, Weights


def shape(
    widths: tuple[int, int, int], heads: tuple[int, int, int], vocab: int, **options: bool
) -> Architecture:
    """widths: hidden, MLP, layers. heads: query heads, KV heads, their size."""
    rotary = Rotary.unscaled(1e6, heads[2])
    return Architecture(*widths, *heads, vocab, 32768, rotary, 1e-6, **options)


_TIED = {"tied_embeddings": True}
SHAPES = {
    "smollm2-135m": shape((576, 1536, 30), (9, 3, 64), 49152, **_TIED),
    "smollm2-360m": shape((960, 2560, 32), (15, 5, 64), 49152, **_TIED),
    "smollm2-1.7b": shape((2048, 8192, 24), (32, 32, 64), 49152, **_TIED),
    "llama3.2-1b": shape((2048, 8192, 16), (32, 8, 64), 128256, **_TIED),
    "llama3.1-8b": shape((4096, 14336, 32), (32, 8, 128), 128256),
    "qwen2.5-0.5b": shape((896, 4864, 24), (14, 2, 64), 151936, qkv_bias=True, **_TIED),
    "qwen2.5-1.5b": shape((1536, 8960, 28), (12, 2, 128), 151936, qkv_bias=True, **_TIED),
    "qwen2.5-7b": shape((3584, 18944, 28), (28, 4, 128), 152064, qkv_bias=True),
    "qwen3-0.6b": shape((1024, 3072, 28), (16, 8, 128), 151936, qk_norm=True, **_TIED),
    "qwen3-4b": shape((2560, 9728, 36), (32, 8, 128), 151936, qk_norm=True, **_TIED),
}


def seeded_weights(
    sizes: Architecture, device: torch.device, dtype: torch.dtype, seed: int = 0
) -> Weights:
    """Scaled so that every stage, bias and gain moves the result."""
    generator = torch.Generator(device).manual_seed(seed)

    def normal(*dims: int, mean: float = 0, spread: float) -> Tensor:
        values = torch.empty(dims, device=device, dtype=dtype)
        return values.normal_(mean, spread, generator=generator)

    def gain(width: int) -> Tensor:
        return normal(width, mean=1, spread=0.2)

    def linear(rows: int, columns: int, *, biased: bool) -> Linear:
        bias = normal(rows, spread=0.3) if biased else None
        return Linear(normal(rows, columns, spread=columns**-0.5), bias)

    hidden, qkv_rows = sizes.hidden, sizes.query_width + 2 * sizes.kv_width
    layers = tuple(
        Layer(
            attention_norm=gain(hidden),
            qkv=linear(qkv_rows, hidden, biased=sizes.qkv_bias),
            query_norm=gain(sizes.head_dim) if sizes.qk_norm else None,
            key_norm=gain(sizes.head_dim) if sizes.qk_norm else None,
            output=linear(hidden, sizes.query_width, biased=sizes.output_bias),
            mlp_norm=gain(hidden),
            gate_up=linear(2 * sizes.intermediate, hidden, biased=sizes.mlp_bias),
            down=linear(hidden, sizes.intermediate, biased=sizes.mlp_bias),
        )
        for _ in range(sizes.layers)
    )
    embedding = normal(sizes.vocab, hidden, spread=2 * hidden**-0.5)
    head = embedding if sizes.tied_embeddings else normal(*embedding.shape, spread=2 * hidden**-0.5)
    return Weights(sizes, embedding, layers, gain(hidden), head)
