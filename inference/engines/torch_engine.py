"""The engine that runs anywhere: one forward pass of the readable model at a time."""

import time
from collections.abc import Generator, Iterator, Sequence

import torch

from inference.engines.cache import KVCache
from inference.engines.model import Model
from inference.engines.protocol import Job, Pass
from inference.engines.sampling import sample

# A cancel is noticed between chunks of a prompt, so a chunk should be short in time.
PREFILL_CHUNK = {"cpu": 128, "cuda": 1024}


def prefill(model: Model, tokens: Sequence[int], cache: KVCache) -> Iterator[Pass]:
    """Appends the tokens to the cache, a chunk to a pass."""
    device = model.weights.device
    size = PREFILL_CHUNK[device.type]
    for start in range(0, len(tokens), size):
        began = time.perf_counter()
        chunk = tokens[start : start + size]
        model.forward(chunk, cache)
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        yield Pass((), len(chunk), len(cache.tokens), time.perf_counter() - began)


class TorchEngine:
    name = "torch"

    def __init__(self, model: Model) -> None:
        self.model = model

    def refusal(self, job: Job) -> str | None:
        return None

    def generate(self, job: Job, cache: KVCache) -> Generator[Pass, None, None]:
        job.check(self.model.sizes.vocab, cache.capacity)
        cache.truncate(cache.reusable(job.prompt))
        history = list(job.prompt)
        unread = history[len(cache.tokens) :]
        last_chunk = (len(unread) - 1) % PREFILL_CHUNK[self.model.weights.device.type] + 1
        yield from prefill(self.model, unread[:-last_chunk], cache)
        began = time.perf_counter()
        while len(history) < job.final_length(cache.capacity):
            unread = history[len(cache.tokens) :]
            logits = self.model.logits(self.model.forward(unread, cache)[-1:])
            token = sample(logits[0], history, job.sampling)
            history.append(token)
            ended = time.perf_counter()
            yield Pass((token,), len(unread), len(cache.tokens), ended - began)
            if token in job.stop_tokens:
                return
            began = ended
