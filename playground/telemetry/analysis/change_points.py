"""Finds the change points of a noisy series, by circular binary segmentation on ranks.

It uses ranks so that one request that took a minute counts for no more than any other slow one.
"""

import numpy as np

from playground.telemetry.analysis import thresholds
from playground.telemetry.analysis.table import Column

DEPTH = 3
LENGTH_STEP = 1.3


def find_change_points(values: Column) -> list[int]:
    """Returns the positions at which a new level begins, in order."""
    edges = [0, *_rough_change_points(values, DEPTH), len(values)]
    for n in range(1, len(edges) - 1):
        start = edges[n - 1]
        edges[n] = start + _refined(values[start : edges[n + 1]], edges[n] - start)
    return edges[1:-1]


def _refined(values: Column, point: int) -> int:
    """Returns a more exact position for a change point, since ranks blur it.

    Where the two levels are far apart, each value is put with the nearer one.
    """
    left, right = np.median(values[:point]), np.median(values[point:])
    if max(left, right) <= min(left, right) * thresholds.SLOWER:
        return point
    costs = np.cumsum(np.abs(values - left) - np.abs(values - right), dtype=np.float64)
    least = thresholds.COMPARED_REQUESTS
    return least + int(costs[least - 1 : -least].argmin())


def _rough_change_points(values: Column, depth: int) -> list[int]:
    size, least = len(values), thresholds.COMPARED_REQUESTS
    if not depth or size < 2 * least or not (segment := _most_different_segment(values)):
        return []
    edges = [edge for edge in segment if least <= edge <= size - least]
    if not edges:
        return []
    found = list(edges)
    for start, end in zip([0, *edges], [*edges, size], strict=True):
        found += [start + point for point in _rough_change_points(values[start:end], depth - 1)]
    return sorted(found)


def _most_different_segment(values: Column) -> tuple[int, int] | None:
    """Returns the segment that differs most from the rest, or None if chance could explain it."""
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
