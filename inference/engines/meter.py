"""Turns an engine's passes into the speed figures, for the worker and the benchmark alike."""

from inference.engines.protocol import Pass
from inference.weights import Weights


class Meter:
    """Counts from the pass that wrote the first token. Speed leaves that one out: it read the prompt."""

    def __init__(self, weights: Weights, read_ceiling: float) -> None:
        self._weights = weights
        self._read_ceiling = read_ceiling
        self.passes = 0
        self._tokens = 0
        self._seconds = 0.0
        self._bytes = 0

    def add(self, step: Pass) -> None:
        if not step.tokens:
            return
        self.passes += 1
        if self.passes > 1:
            itemsize = self._weights.dtype.itemsize
            self._tokens += len(step.tokens)
            self._seconds += step.seconds
            self._bytes += self._weights.architecture.bytes_per_pass(step.positions, itemsize)

    @property
    def tokens_per_second(self) -> float | None:
        return self._tokens / self._seconds if self._seconds else None

    @property
    def bandwidth_share(self) -> float | None:
        return self._bytes / self._seconds / self._read_ceiling if self._seconds else None
