"""Formats figures as text. static/dashboard/format.js does the same for the charts."""

from typing import Any, Literal

Unit = Literal["number", "count", "ms", "share", "bytes"]

UNKNOWN = "\N{EN DASH}"
DURATIONS = ((7_200_000, 3_600_000, "h"), (120_000, 60_000, "min"), (1000, 1000, "s"), (0, 1, "ms"))
SIZES = ((1e12, 1e12, "TB"), (1e9, 1e9, "GB"), (1e6, 1e6, "MB"), (0, 1e3, "kB"))


def is_over_ceiling(share: Any) -> Any:
    """Returns whether a share, or each share in an array, is shown as more than 100%."""
    return share > 1.005


def show(value: float | None, unit: Unit = "number") -> str:
    if value is None:
        return UNKNOWN
    if unit == "count":
        return f"{value:,.0f}"
    if unit == "share":
        return f"{value:.1%}" if 0 < value < 0.1 else f"{value:.0%}"
    if unit == "number":
        return f"{value:,.{0 if value >= 100 or not value else 1 if value >= 10 else 2}f}"
    steps = DURATIONS if unit == "ms" else SIZES
    _, size, name = next((step for step in steps if value >= step[0]), steps[-1])
    return f"{show(value / size)}\N{NO-BREAK SPACE}{name}"
