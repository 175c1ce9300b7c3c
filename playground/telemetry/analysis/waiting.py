"""Explains why requests waited longer: more of them, longer ones, or fewer workers."""

from collections.abc import Iterator

import numpy as np

from playground.telemetry.analysis import thresholds
from playground.telemetry.analysis.figures import OUTPUT, WORK
from playground.telemetry.analysis.table import Table
from playground.telemetry.analysis.units import show

NEAREST = 20_000  # requests on each side of the change that are looked at
IDLE_SECONDS = 60  # a longer gap counts as this long, or a quiet night would hide a busy day


def causes(before: Table, after: Table, everything: Table) -> Iterator[str]:
    """Yields the reasons why the requests in `after` waited longer than those in `before`.

    The reasons are sought among all the requests of the same times, in `everything`.
    """
    earlier = _concurrent(before, everything).take(slice(-NEAREST, None))
    later = _concurrent(after, everything).take(slice(NEAREST))
    was, now = earlier.tally("worker"), later.tally("worker")
    if len(now) < len(was):
        yield f"Fewer workers served: from {len(was)} to {len(now)}."
    if was and now and was.keys().isdisjoint(now):
        yield "The worker was restarted or replaced, and requests wait while a model loads."
    open_counts = _open_at_once(earlier), _open_at_once(later)
    if open_counts[1] > open_counts[0]:
        yield f"More requests were open at once: from {open_counts[0]:,} to {open_counts[1]:,}."
    rates = _per_minute(earlier), _per_minute(later)
    if rates[1] >= rates[0] * thresholds.SLOWER:
        yield f"More requests came: from {show(rates[0])} to {show(rates[1])} a minute."
    if (work := WORK.compare(earlier, later)).ratio >= thresholds.SLOWER:
        output = OUTPUT.compare(earlier, later)
        longer = f" Replies went {output} tokens." if output.ratio >= thresholds.SLOWER else ""
        yield f"Each request held a worker for longer: {work}.{longer}"
    yield from _busiest(later)


def _concurrent(waiters: Table, everything: Table) -> Table:
    last = np.nextafter(waiters["ended"][-1], np.inf)
    return everything.between(waiters["submitted"][0], last)


def _open_at_once(table: Table) -> int:
    """Returns the median number of requests that are open when one arrives.

    This shows load that the rate misses: more clients that each await their reply don't raise it.
    """
    submitted = np.sort(table["submitted"])
    over = np.searchsorted(table["ended"], submitted)
    return int(np.median(np.arange(1, len(table) + 1) - over))


def _per_minute(table: Table) -> float:
    seconds = np.minimum(np.diff(np.sort(table["submitted"])), IDLE_SECONDS).sum()
    return float(60 * (len(table) - 1) / max(seconds, 1))


def _busiest(table: Table) -> Iterator[str]:
    work = table["work_ms"]
    if not (total := work.sum(dtype=np.float64)):
        return
    owner, spent = next(iter(table.tally("owner", work).items()), ("", 0))
    kind, of_kind = next(iter(table.tally("kind", work).items()))
    whose = f", and {spent / total:.0%} to {owner}" if spent / total > thresholds.MOST else ""
    yield f"{of_kind / total:.0%} of the workers' time went to {kind} requests{whose}."
