"""The prompts that "Benchmark now" sends. Raise SUITE with any change, or results won't compare."""

from collections.abc import Callable
from dataclasses import dataclass

from inference.request import Edit, Prompt, Raw

SUITE = 1

CODE = '''\
def total(prices, tax):
    """The cost of an order, with its tax."""
    amount = 0
    for price in prices:
        if price < 0:
            raise ValueError("A price can't be negative.")
        amount += price
    return round(amount * (1 + tax), 2)
'''


@dataclass(frozen=True)
class Workload:
    name: str  # results are stored under it
    title: str
    drafts: bool
    # From a mark, which it starts with so that no cache holds it, and the worker's context.
    prompt: Callable[[str, int], Prompt]


def _counting(mark: str, last: int) -> Prompt:
    """Returns a prompt from which any model counts on, so that the reply doesn't end early."""
    return Raw(f"# {mark}\nnumbers = [{', '.join(map(str, range(100, 100 + last)))},")


WORKLOADS = (
    Workload("short", "A short prompt", False, lambda mark, _: _counting(mark, 8)),
    Workload(
        "long", "A long prompt", False, lambda mark, room: _counting(mark, min(200, room // 10))
    ),
    Workload(
        "edit",
        "An edit",
        True,
        lambda mark, _: Edit(CODE, "Rename amount to cost.", f"{mark}.py"),
    ),
)
