"""A model's tensors, laid out as the engines use them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from inference.architecture import Architecture


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # [outputs, inputs]
    bias: Tensor | None = None


@dataclass(frozen=True)
class Layer:
    attention_norm: Tensor
    qkv: Linear  # the query rows, then the key rows, then the value rows
    query_norm: Tensor | None  # [head_dim]
    key_norm: Tensor | None
    output: Linear
    mlp_norm: Tensor
    gate_up: Linear  # the gate rows, then the up rows
    down: Linear


@dataclass(frozen=True)
class Weights:
    architecture: Architecture
    embedding: Tensor  # [vocab, hidden]
    layers: tuple[Layer, ...]
    final_norm: Tensor
    head: Tensor  # the same tensor as `embedding` when they are tied

    @property
    def device(self) -> torch.device:
        return self.embedding.device

    @property
    def dtype(self) -> torch.dtype:
        return self.embedding.dtype
