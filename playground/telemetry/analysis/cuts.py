"""Finds where a noisy series changes its level, by circular binary segmentation on ranks.

Ranks, because one request that took a minute must count for no more than any other slow one.
"""

import numpy as np

from playground.telemetry import limits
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
    if max(left, right) <= min(left, right) * limits.SLOWER:
        return cut
    costs = np.cumsum(np.abs(values - left) - np.abs(values - right), dtype=np.float64)
    least = limits.COMPARED_REQUESTS
    return least + int(costs[least - 1 : -least].argmin())


def _rough_cuts(values: Column, depth: int) -> list[int]:
    size, least = len(values), limits.COMPARED_REQUESTS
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
    size, least = len(values), limits.COMPARED_REQUESTS
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[groups] - size / 2
    if not ranks.any():
        return None
    sums = np.concatenate([[0], np.cumsum(ranks / ranks.std())])

    def best(starts: Column, ends: Column) -> tuple[float, int, int]:
        starts, ends = np.broadcast_arrays(starts, ends)
        lengths = ends - starts
        spread = np.sqrt(np.maximum(lengths * (size - lengths), 1) / size)
        scores = np.abs(sums[ends] - sums[starts]) / spread * (lengths <= size - least)
        top = scores.argmax()
        return scores[top], int(starts[top]), int(ends[top])

    places = np.arange(size + 1)
    steps = int(np.log(size / least) / np.log(LENGTH_STEP))
    lengths = np.geomspace(least, size - least, steps).round().astype(int)
    _, start, end = max(best(places[:-length], places[length:]) for length in lengths)
    _, start, end = best(places[start], places[start + least :])
    score, start, end = best(places[: end - least + 1], places[end])
    # The second term is about the highest score that noise reaches in a series of this length.
    return (start, end) if score > 1 + np.sqrt(2 * np.log(size)) else None
