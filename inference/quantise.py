"""int8 weights, made from the checkpoint's own."""

import torch
from torch import Tensor

LARGEST = 127


def to_int8(rows: Tensor, gain: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Rounds each row of `rows * gain` against its largest value. Also returns the scales."""
    exact = rows.float() if gain is None else rows.float() * gain
    scales = exact.abs().amax(dim=-1).clamp_min(1e-30) / LARGEST
    return (exact / scales[..., None]).round().to(torch.int8), scales
