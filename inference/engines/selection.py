"""Picks the best engine that the machine, the model and the job allow."""

from dataclasses import dataclass

from inference.engines.model import Model
from inference.engines.protocol import Engine, Job
from inference.engines.torch_engine import TorchEngine


@dataclass(frozen=True)
class Engines:
    best: Engine
    fallback: Engine
    reason: str  # why `best` is the one, as a sentence

    def pick(self, job: Job) -> Engine:
        return self.fallback if self.best.refusal(job) else self.best


def build_engines(model: Model) -> Engines:
    engine = TorchEngine(model)
    return Engines(engine, engine, "It runs on any device.")
