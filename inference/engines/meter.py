"""Turns an engine's passes into the speed figures, for the worker and the benchmark alike."""

from inference.engines.protocol import Engine, Pass
from inference.weights import Weights


class Meter:
    """Counts from the pass that wrote the first token. Speed leaves that one out."""

    def __init__(self, engine: Engine, weights: Weights, read_ceiling: float) -> None:
        sizes = weights.architecture
        self._weight_bytes = sizes.streamed_parameters * engine.dtype.itemsize
        self._position_bytes = sizes.cache_values_per_position * weights.dtype.itemsize
        self._read_ceiling = read_ceiling
        self.passes = 0
        self.timed_tokens = 0
        self.timed_seconds = 0.0
        self.timed_bytes = 0

    def add(self, step: Pass) -> None:
        if not step.tokens:
            return
        self.passes += 1
        if self.passes > 1:
            self.timed_tokens += len(step.tokens)
            self.timed_seconds += step.seconds
            self.timed_bytes += self._weight_bytes + step.positions * self._position_bytes

    def include(self, other: "Meter") -> None:
        """Adds another reply's figures."""
        self.passes += other.passes
        self.timed_tokens += other.timed_tokens
        self.timed_seconds += other.timed_seconds
        self.timed_bytes += other.timed_bytes

    @property
    def tokens_per_second(self) -> float | None:
        return self.timed_tokens / self.timed_seconds if self.timed_seconds else None

    @property
    def bandwidth_share(self) -> float | None:
        return (
            self.timed_bytes / self.timed_seconds / self._read_ceiling
            if self.timed_seconds
            else None
        )
