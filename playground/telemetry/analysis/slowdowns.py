"""Finds which figures got slower, and when.

Each kind of request and each model is judged apart, so that a new mix of them is no slowdown.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from playground.telemetry.analysis import causes, thresholds
from playground.telemetry.analysis.figures import (
    FIRST_TOKEN,
    PAUSED,
    QUEUE,
    SPEED,
    TRANSIT,
    Comparison,
    Figure,
)
from playground.telemetry.analysis.table import Column, ModelGroups, Table

WATCHED = (SPEED, FIRST_TOKEN, QUEUE, PAUSED, TRANSIT)
DEPTH = 3
LENGTH_STEP = 1.3


@dataclass(frozen=True)
class Step:
    """Two consecutive levels of one figure, of which the second is worse."""

    kind: str
    by_agent: bool
    comparison: Comparison
    before: Table
    after: Table
    until: float | None


@dataclass(frozen=True)
class Slowdown:
    """A slowdown and its causes, as a page shows them. Times are seconds since 1970.

    It holds no table, because a template's context stays in memory after the page is sent.
    """

    kind: str
    by_agent: bool
    model: str  # empty if the model changed, or there was none
    comparison: Comparison
    causes: tuple[str, ...]
    first: float  # of the requests before it
    since: float
    last: float  # of those at its level
    until: float | None  # when it was over


@dataclass(frozen=True)
class Findings:
    slowdowns: list[Slowdown]  # those that go on first, and then the worst
    unlisted: int
    compared: bool  # whether any kind had enough requests to tell


def find_slowdowns(
    chosen: Table, everything: Table, start: float, running: Collection[str] = ()
) -> Findings:
    """Returns the slowdowns among the `chosen` requests that lasted past `start`.

    `running` has the ids of the workers that are up now.
    """
    found, compared, model_groups = [], False, ModelGroups(everything, running)
    for kind, by_agent, group in _groups(chosen, model_groups):
        for figure in WATCHED:
            series = group.drop_missing(figure.column)
            compared |= len(series) >= 2 * thresholds.COMPARED_REQUESTS
            for comparison, before, after, until in _worse_steps(figure, series):
                if (until or series["ended"][-1]) >= start:
                    found.append(Step(kind, by_agent, comparison, before, after, until))

    @cache
    def competing(model: str) -> Table:
        """Returns all requests to `model`, since any of them can make another wait."""
        return everything.where(model=model) if model else everything

    listed = [
        _explained(step, competing) for step in _in_order(found)[: thresholds.LISTED_SLOWDOWNS]
    ]
    return Findings(listed, len(found) - len(listed), compared)


def _explained(step: Step, competing: Callable[[str], Table]) -> Slowdown:
    models = list(step.before.tally("model") | step.after.tally("model"))
    model = models[0] if len(models) == 1 else ""
    why = explain(step.comparison.figure, step.before, step.after, competing(model))
    first, (since, last) = step.before["ended"][0].item(), step.after["ended"][[0, -1]].tolist()
    times = (first, since, last, step.until)
    return Slowdown(step.kind, step.by_agent, model, step.comparison, why, *times)


def explain(figure: Figure, before: Table, after: Table, everything: Table) -> tuple[str, ...]:
    if figure.column in (QUEUE.column, PAUSED.column):
        return tuple(causes.of_waiting(before, after, everything))
    if figure.column == TRANSIT.column:
        return (causes.TRANSPORT,)
    if figure.percentile != SPEED.percentile:
        before, after = _slowest(figure, before), _slowest(figure, after)
    why = causes.of_speed if figure.column == SPEED.column else causes.of_first_token
    return tuple(why(before, after))


def _slowest(tail: Figure, table: Table) -> Table:
    return table.take(tail.better * (table[tail.column] - (tail.of(table) or 0)) <= 0)


def _in_order(found: list[Step]) -> list[Step]:
    """Sorts the steps so that each figure's worst comes before any figure's second worst.

    Otherwise long queues would fill the list, and hide the slowdown that caused them.
    """
    columns = [figure.column for figure in WATCHED]
    seen: Counter[tuple[bool, int]] = Counter()
    places = {}
    for step in sorted(found, key=lambda step: -step.comparison.worsening):
        over, figure = step.until is not None, columns.index(step.comparison.figure.column)
        seen[over, figure] += 1
        places[over, seen[over, figure], figure] = step
    return [places[place] for place in sorted(places)]


def _groups(table: Table, model_groups: ModelGroups) -> Iterator[tuple[str, bool, Table]]:
    groups = 2 * model_groups.of(table) + table.matches("front", "agent")
    for kind in sorted(table.tally("kind").keys() - {"benchmark"}):
        rows = np.flatnonzero(table.matches("kind", kind))
        of_kind = groups[rows]
        for group in (present := np.flatnonzero(np.bincount(of_kind))):
            models = np.count_nonzero(present % 2 == group % 2)
            count = max(thresholds.SAMPLED_REQUESTS // int(models), thresholds.FEWEST_SAMPLED)
            yield kind, bool(group % 2), table.take(_sample(rows[of_kind == group], count))


def _sample(rows: Column, count: int) -> Column:
    """Returns the latest `count` rows, and up to as many evenly spaced older ones.

    None of the latest is skipped, so that a fresh slowdown shows at once.
    """
    older = max(0, len(rows) - count)
    step = max(1, -(-older // count))
    return np.concatenate([rows[:older:step], rows[older:]])


def _worse_steps(
    figure: Figure, series: Table
) -> Iterator[tuple[Comparison, Table, Table, float | None]]:
    edges = [0, *find_change_points(series[figure.column]), len(series)]
    levels = [series.take(slice(*pair)) for pair in pairwise(edges)]
    for number, (before, after) in enumerate(pairwise(levels)):
        if comparison := _worsening(figure, before, after):
            recovered = (
                t for t in levels[number + 2 :] if not comparison.figure.compare(before, t).is_worse
            )
            yield comparison, before, after, next((float(t["ended"][0]) for t in recovered), None)


def _worsening(figure: Figure, before: Table, after: Table) -> Comparison | None:
    """Returns the comparison of the medians if it is worse, or else of the tails, or None.

    The tails are compared because one slow worker among four hardly moves a median.
    """
    if (comparison := figure.compare(before, after)).is_worse:
        return comparison
    tail = figure.tail.compare(before, after)
    is_sure = min(len(before), len(after)) >= thresholds.TAIL_REQUESTS
    return tail if is_sure and tail.is_worse and tail.worsening >= thresholds.TAIL_SLOWER else None


def find_change_points(values: Column) -> list[int]:
    """Returns the positions at which a new level begins, by circular binary segmentation.

    It uses ranks, so that a request that took a minute counts for no more than any other slow one.
    """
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
