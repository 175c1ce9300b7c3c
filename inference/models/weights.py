"""A model's tensors. Every engine reads them in place, so there is only one copy."""

from dataclasses import dataclass

import torch
from torch import Tensor

from inference.models.architecture import Architecture
from inference.models.formats.matrix import Matrix
from inference.models.precision import Precision


@dataclass(frozen=True)
class Linear:
    matrix: Matrix  # [outputs, inputs], or [experts, outputs, inputs]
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
    router: Tensor | None = None  # [experts, hidden], which is never quantised


@dataclass(frozen=True)
class Weights:
    architecture: Architecture
    precision: Precision
    embedding: Tensor  # [vocab, hidden]
    layers: tuple[Layer, ...]
    final_norm: Tensor
    head: Matrix  # its values are `embedding` itself when the two are tied and it isn't quantised

    @property
    def device(self) -> torch.device:
        return self.embedding.device

    @property
    def dtype(self) -> torch.dtype:
        return self.precision.dtype
