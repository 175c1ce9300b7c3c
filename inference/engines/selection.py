"""Picks the best engine that the machine and the model allow, and says why."""

import logging

import torch

from inference.architecture import Architecture
from inference.engines.cache import KVCache
from inference.engines.model import Model
from inference.engines.monokernel.plan import Card, Plan, device_obstacle, model_obstacle
from inference.engines.monokernel.status import KernelError
from inference.engines.protocol import DraftingEngine, Job
from inference.engines.torch_engine import TorchEngine, measure_pass_costs
from inference.errors import InferenceError
from inference.weights import Weights

log = logging.getLogger(__name__)

FUSED_HEAD_DIMS = (16, 32, 64, 128)


def best_model(weights: Weights, context: int) -> Model:
    """Fused kernels on a GPU in 16 bits, and plain torch otherwise."""
    sizes = weights.architecture
    if weights.head.is_cuda and weights.dtype.itemsize == 2 and sizes.head_dim in FUSED_HEAD_DIMS:
        try:
            from inference.engines.fused.model import FusedModel

            return FusedModel(weights, context)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Triton, its C compiler and its backends share no base class
            log.warning("Triton doesn't work here, so plain torch will run, slowly: %r", error)
    return Model(weights, context)


def best_engine(
    model: Model, read_ceiling: float, *, int8: bool = False
) -> tuple[DraftingEngine, str]:
    """The engine, and the reason for it as a sentence."""
    device = model.weights.device
    obstacle = monokernel_obstacle(device, model.sizes, model.weights.dtype, int8=int8)
    if not obstacle:
        try:
            engine = _tried_monokernel(model, read_ceiling, int8=int8)
            return engine, "This card and this model suit it."
        except (ImportError, InferenceError, KernelError) as error:
            obstacle = f"it could not be set up ({error})"
        except torch.OutOfMemoryError:
            obstacle = "it needs GPU memory for a second copy of the weights"
        if int8:
            raise _no_int8(obstacle)
        torch.cuda.empty_cache()
    return TorchEngine(model, measure_pass_costs(model)), without_monokernel(obstacle)


def _tried_monokernel(model: Model, read_ceiling: float, *, int8: bool) -> DraftingEngine:
    """Only a launch shows that all its blocks can run at once, on a card that may be shared."""
    from inference.engines.monokernel.engine import MonokernelEngine

    plan = Plan(model.sizes, Card.of(model.weights.device), int8=int8)
    engine = MonokernelEngine(model, plan, read_ceiling)
    list(engine.generate(Job((0,), 2), KVCache(model.weights, 2)))
    return engine


def monokernel_obstacle(
    device: torch.device, sizes: Architecture, dtype: torch.dtype, *, int8: bool
) -> str | None:
    """Why the monokernel can't run, or None. With int8, which only it reads, that is an error."""
    obstacle = device_obstacle(device) or model_obstacle(sizes, dtype)
    if obstacle and int8:
        raise _no_int8(obstacle)
    return obstacle


def without_monokernel(obstacle: str) -> str:
    return f"The monokernel is not used, because {obstacle}."


def _no_int8(obstacle: str) -> InferenceError:
    message = f"Only the monokernel reads int8, and {obstacle}. Leave out --dtype."
    return InferenceError("unsupported_dtype", message)
