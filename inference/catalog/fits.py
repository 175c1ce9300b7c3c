"""Finds each precision in which a model could run here, by the budget that a worker keeps."""

from dataclasses import dataclass, replace
from functools import partial

import torch

from inference import limits
from inference.budget import NARROWER_DTYPES, Budget
from inference.catalog.known import Config
from inference.engines.selection import best_kernels, precisions
from inference.errors import InferenceError
from inference.flags import Flags
from inference.models.loading.config import read_architecture


@dataclass(frozen=True)
class Machine:
    device: torch.device
    free_bytes: int
    read_ceiling: float  # bytes a second


@dataclass(frozen=True)
class Choice:
    dtype: str
    kernels: str
    weight_bytes: int
    context: int  # the longest that fits, or 0 if none does
    fp8_context: int  # the same with an fp8 cache
    ceiling_tokens_per_second: float
    flags: str | None  # that start it with `context`, or else with `fp8_context`


@dataclass(frozen=True)
class ModelFits:
    model: str
    parameters: int
    active_parameters: int  # that one token reads
    recorded_sizes: bool
    fits: bool
    precisions: list[Choice]


def model_fits(config: Config, machine: Machine) -> ModelFits:
    sizes = read_architecture(config.folder)
    choices = partial(precisions, device=machine.device, sizes=sizes, folder=config.folder)
    budget = Budget(sizes, machine.device.type, machine.free_bytes, choices)
    found: dict[str, Choice] = {}
    for dtype in NARROWER_DTYPES:
        try:
            choice = _choice(budget, dtype, machine)
        except InferenceError:
            if not found:  # it doesn't run even as it is stored
                raise
        else:
            found.setdefault(choice.dtype, choice)
    fits = any(choice.flags for choice in found.values())
    counts = sizes.parameters, sizes.streamed_parameters
    return ModelFits(config.name, *counts, config.recorded, fits, [*found.values()])


def _choice(budget: Budget, dtype: str, machine: Machine) -> Choice:
    sizes = budget.sizes
    flags = Flags(dtype, context=min(sizes.context, limits.LONGEST_LISTED_CONTEXT))
    plain, narrow = budget.longest(flags), budget.longest(replace(flags, kv_dtype="fp8"))
    best = plain or narrow
    precision = best.precision if best else budget.precisions(flags)[-1]
    typed = Flags(dtype, "auto" if plain else "fp8", best.context).typed() if best else None
    return Choice(
        dtype=precision.name,
        kernels=best_kernels(machine.device, sizes, precision),
        weight_bytes=precision.stored_bytes(sizes),
        context=plain.context if plain else 0,
        fp8_context=narrow.context if narrow else 0,
        ceiling_tokens_per_second=machine.read_ceiling / precision.streamed_bytes(sizes),
        flags=typed,
    )
