"""Sorts requests by model, so that each model is compared with itself, or with one it replaced."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from playground.telemetry.analysis.table import Column, Table


@dataclass(frozen=True)
class Service:
    """One worker's time with one model, from its first recorded request to its last."""

    worker: str
    model: str
    first: float
    last: float

    def overlaps(self, other: "Service") -> bool:
        return self.first <= other.last and other.first <= self.last


class Lineages:
    """A model continues the lineage of one that had stopped. Models side by side each have one."""

    def __init__(self, everything: Table, running: Collection[str]) -> None:
        """`running` has the ids of the workers that are up now, however long they have idled."""
        self._models = len(everything.labels("model"))
        self._numbers = np.zeros(len(everything.labels("worker")) * self._models, np.int32)
        services = _services(everything, self._keys(everything), running)
        lineages: list[list[Service]] = []
        for key, service in services.items():
            number = _place(service, lineages, services.values())
            if number == len(lineages):
                lineages.append([])
            lineages[number].append(service)
            self._numbers[key] = number

    def of(self, table: Table) -> Column:
        """Returns each request's lineage, as a number."""
        return self._numbers[self._keys(table)]

    def _keys(self, table: Table) -> Column:
        return table["worker"] * self._models + table["model"]


def _services(table: Table, keys: Column, running: Collection[str]) -> dict[int, Service]:
    """In the order in which they began."""
    rows, size = np.arange(len(keys)), keys.max(initial=-1) + 1
    firsts, lasts = np.full(size, len(keys)), np.full(size, -1)
    np.minimum.at(firsts, keys, rows)
    np.maximum.at(lasts, keys, rows)
    services = {}
    for key in sorted(np.flatnonzero(lasts >= 0).tolist(), key=firsts.__getitem__):
        worker, model = (table.labels(n)[table[n][firsts[key]]] for n in ("worker", "model"))
        first, last = table["ended"][[firsts[key], lasts[key]]]
        services[key] = Service(worker, model, first, np.inf if worker in running else last)
    return services


def _place(new: Service, lineages: list[list[Service]], services: Collection[Service]) -> int:
    """Returns the number of the lineage that `new` continues, or else the next number."""
    models = [lineage[-1].model for lineage in lineages]
    if new.model in models:
        return models.index(new.model)
    beside = {service.model for service in services if service.overlaps(new)}
    # A request that ended in the queue has no model, and tells nothing of one.
    stopped = [n for n, model in enumerate(models) if new.model and model and model not in beside]
    return max(stopped, key=lambda n: lineages[n][-1].last, default=len(lineages))
