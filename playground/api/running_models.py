"""Which models the workers have, without asking Redis at every keystroke."""

import time

from inference.client import WorkerInfo
from inference.errors import InferenceError
from playground import limits
from playground.api.inference_client import inference_client


class RunningModels:
    def __init__(self) -> None:
        self._workers: dict[str, WorkerInfo] = {}
        self._good_until = 0.0

    async def workers(self) -> dict[str, WorkerInfo]:
        """By model, one worker that has it. Those that are ready come first, and then by name."""
        if time.monotonic() >= self._good_until:
            found = [worker for worker in await inference_client().workers() if worker.model]
            found.sort(key=lambda worker: (worker.state != "ready", worker.model))
            self._workers = {}
            for worker in found:
                self._workers.setdefault(worker.model, worker)
            if found and found[0].state == "ready":
                self._good_until = time.monotonic() + limits.MODELS_AGE
        return self._workers

    async def require(self, model: str) -> None:
        """While no worker is up, any model may be the one that is coming."""
        if (workers := await self.workers()) and model not in workers:
            message = f"No worker has this model. The running ones are: {', '.join(workers)}."
            raise InferenceError("no_such_model", message)


running_models = RunningModels()
