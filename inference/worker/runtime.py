"""What a ready worker holds."""

from dataclasses import dataclass

import torch

from inference.engines.protocol import Engine
from inference.errors import InferenceError
from inference.memory import held_bytes
from inference.models.weights import Weights
from inference.status import WorkerInfo
from inference.text.matcher import Grammars
from inference.text.prompter import Prompter
from inference.worker.caches import CachePool


@dataclass(frozen=True)
class Runtime:
    info: WorkerInfo
    weights: Weights
    engine: Engine
    prompter: Prompter
    grammars: Grammars
    caches: CachePool

    def memory_bytes(self) -> int:
        return held_bytes(self.weights.device)

    def check_device(self) -> None:
        """After some faults a GPU refuses all work from this process, which must then make way."""
        if self.weights.device.type != "cuda":
            return
        try:
            torch.cuda.synchronize(self.weights.device)
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise InferenceError(
                "device_fault", f"The GPU no longer works for this worker ({cause}). Restart it."
            ) from None
