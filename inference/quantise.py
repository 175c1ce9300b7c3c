"""int8 weights, made from the checkpoint's own."""

import torch
from torch import Tensor

LARGEST = 127
STEP_VALUES = {"cpu": 1 << 21, "cuda": 1 << 26}  # in float32 at one time


def to_int8(rows: Tensor, gain: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Rounds each row of `rows * gain` against its largest value. Also returns the scales."""
    values = torch.empty_like(rows, dtype=torch.int8)
    scales = rows.new_empty(rows.shape[:-1], dtype=torch.float32)
    step = max(1, STEP_VALUES[rows.device.type] // rows[0].numel())
    for part, into, scale in zip(*(t.split(step) for t in (rows, values, scales)), strict=True):
        exact = part.float() if gain is None else part.float() * gain
        scale.copy_(exact.abs().amax(dim=-1).clamp_min(1e-30) / LARGEST)
        into.copy_((exact / scale[..., None]).round_())
    return values, scales
