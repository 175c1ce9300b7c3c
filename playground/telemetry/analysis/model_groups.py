"""Groups requests by model, so that a model is compared only with itself or one it replaced."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from playground.telemetry.analysis.table import Column, Table


@dataclass(frozen=True)
class Deployment:
    """The time that one worker served one model, from its first recorded request to its last."""

    worker: str
    model: str
    first: float
    last: float

    def overlaps(self, other: "Deployment") -> bool:
        return self.first <= other.last and other.first <= self.last


class ModelGroups:
    """Numbers the groups of models whose requests may be compared.

    A model joins the group of one that had stopped. Models that ran side by side each have their
    own.
    """

    def __init__(self, everything: Table, running: Collection[str]) -> None:
        """`running` has the ids of the workers that are up now, however long they have idled."""
        self._models = len(everything.labels("model"))
        self._numbers = np.zeros(len(everything.labels("worker")) * self._models, np.int32)
        deployments = _deployments(everything, self._keys(everything), running)
        groups: list[list[Deployment]] = []
        for key, deployment in deployments.items():
            number = _group_for(deployment, groups, deployments.values())
            if number == len(groups):
                groups.append([])
            groups[number].append(deployment)
            self._numbers[key] = number

    def of(self, table: Table) -> Column:
        """Returns the number of each request's group."""
        return self._numbers[self._keys(table)]

    def _keys(self, table: Table) -> Column:
        return table["worker"] * self._models + table["model"]


def _deployments(table: Table, keys: Column, running: Collection[str]) -> dict[int, Deployment]:
    """Returns the deployment of each key in `keys`, in the order in which they began."""
    rows, size = np.arange(len(keys)), keys.max(initial=-1) + 1
    firsts, lasts = np.full(size, len(keys)), np.full(size, -1)
    np.minimum.at(firsts, keys, rows)
    np.maximum.at(lasts, keys, rows)
    deployments = {}
    for key in sorted(np.flatnonzero(lasts >= 0).tolist(), key=firsts.__getitem__):
        worker, model = (table.labels(n)[table[n][firsts[key]]] for n in ("worker", "model"))
        first, last = table["ended"][[firsts[key], lasts[key]]]
        deployments[key] = Deployment(worker, model, first, np.inf if worker in running else last)
    return deployments


def _group_for(
    new: Deployment, groups: list[list[Deployment]], deployments: Collection[Deployment]
) -> int:
    """Returns the number of the group that `new` joins, or else the next unused number."""
    models = [group[-1].model for group in groups]
    if new.model in models:
        return models.index(new.model)
    concurrent = {deployment.model for deployment in deployments if deployment.overlaps(new)}
    # A request that ended in the queue has no model, and tells nothing of one.
    stopped = [
        n for n, model in enumerate(models) if new.model and model and model not in concurrent
    ]
    return max(stopped, key=lambda n: groups[n][-1].last, default=len(groups))
