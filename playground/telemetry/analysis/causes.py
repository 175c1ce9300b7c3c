"""Explains why some requests ran slower, or waited longer.

Speed is passes a second times tokens a pass. A pass costs more with a longer context or more
drafts. The first token costs more with more of the prompt to read. What those leave unexplained is
put down to the device. A longer wait comes of more requests, longer ones, or fewer workers.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from playground import limits
from playground.telemetry.analysis import figures, thresholds
from playground.telemetry.analysis.figures import Comparison, Figure
from playground.telemetry.analysis.table import Column, Table
from playground.telemetry.analysis.units import show

SETUP = {
    "model": "model",
    "engine": "engine",
    "dtype": "weights' precision",
    "kv_dtype": "KV cache's precision",
    "device": "device",
}
# What makes work alike, each with the size under which it makes no difference.
PASS_WORK = {"context": 256, "width": 1, "experts_per_pass": 1}
PROMPT_WORK = {"uncached_tokens": 4, "prompt_tokens": 256}
DEVICE = "Look for another program on the device, or for throttling."
TRANSPORT = (
    "This is between the worker and the web or Celery process. Look for a busy processor there, "
    "or a slow path to Redis."
)
UNKNOWN = "No one cause stands out in the records."
NEAREST = 20_000  # requests on each side of the change that are looked at
IDLE_SECONDS = 60  # a longer gap counts as this long, or a quiet night would hide a busy day


def of_speed(before: Table, after: Table) -> list[str]:
    found = list(_setup_changes(before, after))
    passes = figures.PASSES.compare(before, after)
    if passes.worsening >= thresholds.CONTRIBUTES and not found:
        found += _slower_passes(before, after, passes)
    if (gain := figures.TOKENS_PER_PASS.compare(before, after)).worsening >= thresholds.CONTRIBUTES:
        steady = " Passes are no slower." if passes.worsening < thresholds.CONTRIBUTES else ""
        found.append(f"Drafts gained less: tokens per pass went {gain}.{steady}")
    return [*found, *_workers(figures.SPEED, before, after)] or [UNKNOWN]


def of_first_token(before: Table, after: Table) -> list[str]:
    found = list(_setup_changes(before, after))
    same_setup = not found
    uncached = figures.UNCACHED.compare(before, after)
    if uncached.ratio >= thresholds.CONTRIBUTES:
        found.append(f"There was more of the prompt to read: {uncached} tokens.")
        hits = figures.CACHE_HITS.compare(before, after)
        if 1 - (hits.now or 0) > (1 - (hits.was or 0)) * thresholds.CONTRIBUTES:
            found.append(f"Less of it was in a KV cache: hits went {hits}.")
    prompt = figures.PROMPT.compare(before, after)
    if prompt.ratio >= thresholds.SLOWER and (found or (prompt.now or 0) > PASS_WORK["context"]):
        found.append(f"Prompts are longer: {prompt} tokens.")
    unexplained = _like_for_like(figures.FIRST_TOKEN, PROMPT_WORK, before, after)
    if same_setup and (unexplained or 0) >= thresholds.SLOWER:
        found.append(f"Prompts of the same size took {unexplained:.1f} times as long. {DEVICE}")
    return [*found, *_workers(figures.FIRST_TOKEN, before, after)] or [UNKNOWN]


def _slower_passes(before: Table, after: Table, passes: Comparison) -> Iterator[str]:
    unexplained = _like_for_like(figures.PASSES, PASS_WORK, before, after)
    context, width = figures.CONTEXT.compare(before, after), figures.WIDTH.compare(before, after)
    more_work = unexplained is None or passes.worsening / unexplained >= thresholds.CONTRIBUTES
    longer = context.ratio >= thresholds.SLOWER and (context.now or 0) > PASS_WORK["context"]
    wider = width.ratio >= thresholds.SLOWER
    if more_work and longer:
        yield f"Contexts are longer, {context} tokens, so passes/s went {passes}."
    if more_work and wider:
        yield f"Each pass checked more tokens, {width}, so passes/s went {passes}."
    experts = figures.EXPERTS.compare(before, after)
    if more_experts := experts.ratio >= thresholds.SLOWER:
        yield f"Each pass read more of a layer's experts, {experts}, so passes/s went {passes}."
    if unexplained is None and not (longer or wider or more_experts):
        unexplained = passes.worsening
    if (unexplained or 0) >= thresholds.CONTRIBUTES:
        yield (
            f"The same passes took {unexplained:.1f} times as long, and the share of the ceiling "
            f"went {figures.SHARE.compare(before, after)}. {DEVICE}"
        )
        if (
            lower := _like_for_like(figures.CEILING, PASS_WORK, before, after) or 0
        ) >= thresholds.SLOWER:
            yield (
                f"The worker also measured a ceiling {lower:.1f} times as low when it started, "
                "which flatters that share."
            )


def _setup_changes(before: Table, after: Table) -> Iterator[str]:
    for column, noun in SETUP.items():
        earlier, later = _shares(before, column), _shares(after, column)
        was, now = next(iter(earlier), ""), next(iter(later), "")
        if not (was and now) or was == now:
            continue
        if min(earlier[was], later[now]) >= thresholds.NEARLY_ALL:
            yield f"The {noun} changed from {was} to {now}."
        elif later[now] - earlier.get(now, 0) >= thresholds.SHIFTED:
            yield (
                f"The {noun} was {now} for {later[now]:.0%} of them, "
                f"and for {earlier.get(now, 0):.0%} before."
            )
    if (ranks := figures.RANKS.compare(before, after)).ratio != 1:
        yield f"The devices that share a request went {ranks}."


def _workers(figure: Figure, before: Table, after: Table) -> Iterator[str]:
    earlier, serving = before.tally("worker"), after.tally("worker")
    if not (earlier and serving):
        return
    busiest = next(iter(serving))
    was, now = earlier.get(busiest, 0) / len(before), serving[busiest] / len(after)
    if earlier.keys().isdisjoint(serving):
        yield f"The worker was restarted or replaced: it is now {busiest}."
    elif now - was > thresholds.MOST and len(after) >= thresholds.COMPARED_REQUESTS:
        yield f"Worker {busiest} served {now:.0%} of them, and {was:.0%} before."
    for worker, count in list(serving.items())[: limits.LISTED_GROUPS]:
        own = after.matches("worker", worker)
        comparison = figure.compare(after.take(~own), after.take(own))
        if comparison.is_worse and min(count, len(after) - count) >= thresholds.COMPARED_REQUESTS:
            yield (
                f"Worker {worker} is a slow one: {show(comparison.now, figure.unit)}, against "
                f"{show(comparison.was, figure.unit)} on the others."
            )


def _shares(table: Table, column: str) -> dict[str, float]:
    """Returns each text's share of the requests that have a text in `column`, largest first."""
    counts = table.tally(column)
    return {text: count / sum(counts.values()) for text, count in counts.items()}


def _like_for_like(
    figure: Figure, work: Mapping[str, int], before: Table, after: Table
) -> float | None:
    """Returns how many times worse `figure` became among requests of similar size.

    Returns None unless most requests in `after` have one of similar size in `before`.
    """
    was, now = _size_classes(before, work), _size_classes(after, work)
    logs, counts = [], []
    for size in np.intersect1d(was, now):
        comparison = figure.compare(before.take(was == size), after.take(now == size))
        logs.append(np.log(comparison.worsening))
        counts.append(np.count_nonzero(now == size))
    return float(np.exp(np.average(logs, weights=counts))) if sum(counts) > len(now) / 2 else None


def _size_classes(table: Table, work: Mapping[str, int]) -> Column:
    """Returns each request's size class. A class spans half an octave in each column of `work`."""
    classes = np.zeros(len(table))
    for column, least in work.items():
        classes = classes * 100 + np.floor(2 * np.log2(np.fmax(table[column], least)))
    return classes


def of_waiting(before: Table, after: Table, everything: Table) -> Iterator[str]:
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
    if (work := figures.WORK.compare(earlier, later)).ratio >= thresholds.SLOWER:
        output = figures.OUTPUT.compare(earlier, later)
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
