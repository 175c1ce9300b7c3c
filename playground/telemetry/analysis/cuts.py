"""Finds where a noisy series changes its level, by circular binary segmentation on ranks.

Ranks, because one request that took a minute must count for no more than any other slow one.
"""

import numpy as np

from playground.telemetry.analysis import thresholds
from playground.telemetry.analysis.table import Column

DEPTH = 3
LENGTH_STEP = 1.3


def cuts(values: Column) -> list[int]:
    """The positions at which a new level begins, in order."""
    edges = [0, *_rough_cuts(values, DEPTH), len(values)]
    for n in range(1, len(edges) - 1):
        start = edges[n - 1]
        edges[n] = start + _sharpened(values[start : edges[n + 1]], edges[n] - start)
    return edges[1:-1]


def _sharpened(values: Column, cut: int) -> int:
    """Ranks blur an edge. Where two levels are far apart, each value goes to the nearer one."""
    left, right = np.median(values[:cut]), np.median(values[cut:])
    if max(left, right) <= min(left, right) * thresholds.SLOWER:
        return cut
    costs = np.cumsum(np.abs(values - left) - np.abs(values - right), dtype=np.float64)
    least = thresholds.COMPARED_REQUESTS
    return least + int(costs[least - 1 : -least].argmin())


def _rough_cuts(values: Column, depth: int) -> list[int]:
    size, least = len(values), thresholds.COMPARED_REQUESTS
    if not depth or size < 2 * least or not (stretch := _oddest_stretch(values)):
        return []
    edges = [edge for edge in stretch if least <= edge <= size - least]
    if not edges:
        return []
    found = list(edges)
    for start, end in zip([0, *edges], [*edges, size], strict=True):
        found += [start + cut for cut in _rough_cuts(values[start:end], depth - 1)]
    return sorted(found)


def _oddest_stretch(values: Column) -> tuple[int, int] | None:
    """The one that differs most from the rest, if chance is unlikely to have made it."""
    size, least = len(values), thresholds.COMPARED_REQUESTS
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[groups] - size / 2
    if not ranks.any():
        return None
    sums = np.concatenate([[0], np.cumsum(ranks / ranks.std())])

    def scores(totals: Column, lengths: Column | int) -> Column:
        return np.abs(totals) / np.sqrt(lengths * (size - lengths) / size)

    def best_of(length: int) -> tuple[float, int, int]:
        totals = np.abs(sums[length:] - sums[:-length])
        start = int(totals.argmax())
        return float(scores(totals[start], length)), start, start + length

    steps = int(np.log(size / least) / np.log(LENGTH_STEP))
    _, start, end = max(map(best_of, np.geomspace(least, size - least, steps).round().astype(int)))
    # Only some lengths were tried, so each edge is moved to its best place in turn.
    lengths = np.arange(least, min(size - start, size - least) + 1)
    end = start + lengths[scores(sums[start + lengths] - sums[start], lengths).argmax()]
    lengths = np.arange(least, min(end, size - least) + 1)
    found = scores(sums[end] - sums[end - lengths], lengths)
    # The second term is about the highest score that noise reaches in a series of this length.
    is_real = found.max() > 1 + np.sqrt(2 * np.log(size))
    return (int(end - lengths[found.argmax()]), int(end)) if is_real else None
