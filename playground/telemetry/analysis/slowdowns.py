"""What got slower, and when. Kinds and models are judged apart, so a new mix is no slowdown."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from playground.telemetry.analysis import causes, thresholds, waiting
from playground.telemetry.analysis.cuts import cuts
from playground.telemetry.analysis.figures import (
    FIRST_TOKEN,
    PAUSED,
    QUEUE,
    SPEED,
    TRANSIT,
    Figure,
    Shift,
)
from playground.telemetry.analysis.lineages import Lineages
from playground.telemetry.analysis.table import Column, Table

WATCHED = (SPEED, FIRST_TOKEN, QUEUE, PAUSED, TRANSIT)


@dataclass(frozen=True)
class Step:
    """Two levels of one figure, the second of them worse."""

    kind: str
    by_agent: bool
    shift: Shift
    before: Table
    after: Table
    until: float | None


@dataclass(frozen=True)
class Slowdown:
    """It holds no table, since a template's context lingers. Times are seconds since 1970."""

    kind: str
    by_agent: bool
    model: str  # empty if the model changed, or there was none
    shift: Shift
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
    """Those of the chosen requests that lasted past `start`. `running` has the workers' ids."""
    found, compared, lineages = [], False, Lineages(everything, running)
    for kind, by_agent, group in _groups(chosen, lineages):
        for figure in WATCHED:
            series = group.having(figure.column)
            compared |= len(series) >= 2 * thresholds.COMPARED_REQUESTS
            for shift, before, after, until in _steps_down(figure, series):
                if (until or series["ended"][-1]) >= start:
                    found.append(Step(kind, by_agent, shift, before, after, until))

    @cache
    def rivals(model: str) -> Table:
        """Any request to the same model can make others wait."""
        return everything.where(model=model) if model else everything

    listed = [_told(step, rivals) for step in _in_order(found)[: thresholds.LISTED_SLOWDOWNS]]
    return Findings(listed, len(found) - len(listed), compared)


def _told(step: Step, rivals: Callable[[str], Table]) -> Slowdown:
    models = list(step.before.tally("model") | step.after.tally("model"))
    model = models[0] if len(models) == 1 else ""
    why = explain(step.shift.figure, step.before, step.after, rivals(model))
    first, (since, last) = step.before["ended"][0].item(), step.after["ended"][[0, -1]].tolist()
    times = (first, since, last, step.until)
    return Slowdown(step.kind, step.by_agent, model, step.shift, why, *times)


def explain(figure: Figure, before: Table, after: Table, everything: Table) -> tuple[str, ...]:
    if figure.column in (QUEUE.column, PAUSED.column):
        return tuple(waiting.causes(before, after, everything))
    if figure.column == TRANSIT.column:
        return (causes.TRANSPORT,)
    if figure.rank != SPEED.rank:
        before, after = _slowest(figure, before), _slowest(figure, after)
    why = causes.of_speed if figure.column == SPEED.column else causes.of_first_token
    return tuple(why(before, after))


def _slowest(tail: Figure, table: Table) -> Table:
    return table.take(tail.better * (table[tail.column] - (tail.of(table) or 0)) <= 0)


def _in_order(found: list[Step]) -> list[Step]:
    """Each figure's worst comes before any's second, or long queues would hide their own cause."""
    columns = [figure.column for figure in WATCHED]
    seen: Counter[tuple[bool, int]] = Counter()
    places = {}
    for step in sorted(found, key=lambda step: -step.shift.worsening):
        over, figure = step.until is not None, columns.index(step.shift.figure.column)
        seen[over, figure] += 1
        places[over, seen[over, figure], figure] = step
    return [places[place] for place in sorted(places)]


def _groups(table: Table, lineages: Lineages) -> Iterator[tuple[str, bool, Table]]:
    groups = 2 * lineages.of(table) + table.matches("front", "agent")
    for kind in sorted(table.tally("kind").keys() - {"benchmark"}):
        rows = np.flatnonzero(table.matches("kind", kind))
        of_kind = groups[rows]
        for group in (present := np.flatnonzero(np.bincount(of_kind))):
            models = np.count_nonzero(present % 2 == group % 2)
            count = max(thresholds.SAMPLED_REQUESTS // int(models), thresholds.FEWEST_SAMPLED)
            yield kind, bool(group % 2), table.take(_sample(rows[of_kind == group], count))


def _sample(rows: Column, count: int) -> Column:
    """All of the latest, so that a fresh slowdown shows at once, and some of the others."""
    older = max(0, len(rows) - count)
    step = max(1, -(-older // count))
    return np.concatenate([rows[:older:step], rows[older:]])


def _steps_down(
    figure: Figure, series: Table
) -> Iterator[tuple[Shift, Table, Table, float | None]]:
    edges = [0, *cuts(series[figure.column]), len(series)]
    levels = [series.take(slice(*pair)) for pair in pairwise(edges)]
    for number, (before, after) in enumerate(pairwise(levels)):
        if shift := _worsening(figure, before, after):
            mended = (t for t in levels[number + 2 :] if not shift.figure.shift(before, t).is_worse)
            yield shift, before, after, next((float(t["ended"][0]) for t in mended), None)


def _worsening(figure: Figure, before: Table, after: Table) -> Shift | None:
    """Of the median, or else of the tail: one slow worker among four hardly moves a median."""
    if (shift := figure.shift(before, after)).is_worse:
        return shift
    tail = figure.tail.shift(before, after)
    is_sure = min(len(before), len(after)) >= thresholds.TAIL_REQUESTS
    return tail if is_sure and tail.is_worse and tail.worsening >= thresholds.TAIL_SLOWER else None
