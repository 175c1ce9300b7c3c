"""Holds request records as numpy columns, oldest first, and groups them by model."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = NDArray[Any]

# A figure that a request lacks is NaN, and so is whatever is worked out from it.
DERIVED: dict[str, Callable[["Table"], Column]] = {
    "passes_per_second": lambda t: (t["passes"] - 1) * 1000 / t["decode_ms"],
    "ceiling": lambda t: t["passes_per_second"] / t["bandwidth_share"],
    "context": lambda t: t["prompt_tokens"] + t["output_tokens"] / 2,
    "uncached_tokens": lambda t: t["prompt_tokens"] - t["cached_tokens"],
    "drafted_tokens": lambda t: t["accepted_draft_tokens"] + t["rejected_draft_tokens"],
    "width": lambda t: 1 + t["drafted_tokens"] / t["passes"],
    "work_ms": lambda t: np.fmax(t["first_token_ms"], 0) + np.fmax(t["decode_ms"], 0),
    "waiting_ms": lambda t: np.fmax(t["queue_ms"], 0) + np.fmax(t["paused_ms"], 0),
    "submitted": lambda t: t["ended"] - (t["waiting_ms"] + t["work_ms"]) / 1000,
    "transit_ms": lambda t: np.maximum(
        0, t["elapsed_ms"] - t["waiting_ms"] - t["first_token_ms"] - np.fmax(t["decode_ms"], 0)
    ),
    "failed": lambda t: t.matches("ending", "error").astype(np.float32),
    "requests": lambda t: np.ones(len(t), np.float32),
}


class Table:
    """Makes each column on its first use. A text column holds indices into `labels(name)`."""

    def __init__(
        self, size: int, read: Callable[[str], Column], labels: Callable[[str], Sequence[str]]
    ) -> None:
        self._size = size
        self._read = read
        self._columns: dict[str, Column] = {}
        self.labels = labels

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            with np.errstate(divide="ignore", invalid="ignore"):
                self._columns[name] = DERIVED[name](self) if name in DERIVED else self._read(name)
        return self._columns[name]

    def take(self, rows: Column | slice) -> "Table":
        """Returns the table of `rows`, which is a slice, a mask, or row numbers."""
        if isinstance(rows, slice):
            size = len(range(self._size)[rows])
        else:
            rows = np.flatnonzero(rows) if rows.dtype == bool else rows
            size = len(rows)
        return Table(size, lambda name: self[name][rows], self.labels)

    def between(self, start: float, end: float) -> "Table":
        """Returns the requests that ended from `start` to just before `end`, in Unix seconds."""
        return self.take(slice(*np.searchsorted(self["ended"], [start, end])))

    def matches(self, name: str, label: str) -> Column:
        labels = self.labels(name)
        return np.equal(self[name], labels.index(label) if label in labels else -1)

    def where(self, **wanted: str) -> "Table":
        table = self
        for name, label in wanted.items():
            table = table.take(table.matches(name, label))
        return table

    def drop_missing(self, name: str) -> "Table":
        return self.take(~np.isnan(self[name]))

    def tally(self, name: str, weights: Column | None = None) -> dict[str, float]:
        """Returns each text's count of rows, or the sum of their `weights`.

        The largest comes first, and the blank text is left out.
        """
        labels, sums = self.labels(name), np.bincount(self[name], weights)
        order = np.argsort(-sums, kind="stable")[: np.count_nonzero(sums)]
        return {labels[code]: sums[code].item() for code in order if labels[code]}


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
