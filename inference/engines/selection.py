"""Picks the best engine that the machine and the model allow, and says why."""

import torch

from inference.engines.model import Model
from inference.engines.monokernel.plan import Card, Plan, device_obstacle, model_obstacle
from inference.engines.monokernel.status import KernelError
from inference.engines.protocol import DraftingEngine
from inference.engines.torch_engine import TorchEngine, measure_pass_costs


def best_engine(model: Model, read_ceiling: float) -> tuple[DraftingEngine, str]:
    """The engine, and the reason for it as a sentence."""
    device, dtype = model.weights.device, model.weights.dtype
    obstacle = device_obstacle(device) or model_obstacle(model.sizes, dtype)
    if not obstacle:
        try:
            from inference.engines.monokernel.engine import MonokernelEngine

            engine = MonokernelEngine(model, Plan(model.sizes, Card.of(device)), read_ceiling)
            return engine, "This card and this model suit it."
        except (ImportError, KernelError) as error:
            obstacle = f"it could not be set up ({error})"
        except torch.OutOfMemoryError:
            obstacle = "it needs GPU memory for a second copy of the weights"
        torch.cuda.empty_cache()
    return TorchEngine(model, measure_pass_costs(model)), without_monokernel(obstacle)


def without_monokernel(obstacle: str) -> str:
    return f"The monokernel is not used, because {obstacle}."
