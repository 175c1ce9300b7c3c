"""Reads, writes and summarises the results file, which has a line of JSON for each task."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from agent import AgentError
from agent.evaluate.bugs import KINDS
from agent.evaluate.tasks import SETS


@dataclass(frozen=True)
class Row:
    set: str
    task: str
    bug: str
    status: str
    attempts: int
    test_runs: int
    tokens: int
    seconds: float
    settings: dict[str, Any]  # the model, the seed and the budget

    @property
    def solved(self) -> bool:
        return self.status == "passed"


def read_rows(path: Path) -> list[Row]:
    try:
        lines = path.read_text().splitlines() if path.exists() else []
        return [Row(**json.loads(line)) for line in lines if line.strip()]
    except (OSError, ValueError, TypeError) as error:
        raise AgentError(f"{path} isn't a results file ({error}). Name another.") from None


def append_row(path: Path, row: Row) -> None:
    with path.open("a") as file:
        file.write(json.dumps(asdict(row)) + "\n")


def summary(rows: list[Row]) -> Iterator[str]:
    if not rows:
        yield "There are no results yet."
        return
    yield ", ".join(f"{name} {value}" for name, value in rows[0].settings.items())
    yield f"{'':22}Tasks      Solved  One greedy try  Tries  Test runs  Tokens  Seconds"
    for which in SETS:
        own = [row for row in rows if row.set == which]
        groups = {which: own} | {f"  {kind}": [r for r in own if r.bug == kind] for kind in KINDS}
        yield from (_line(name, group) for name, group in groups.items() if group)
    yield "The last four are means per task. The tests that guide the agent also judge it."


def _line(name: str, rows: list[Row]) -> str:
    def share(count: int) -> str:
        return f"{count} ({count / len(rows):.0%})"

    solved = share(sum(row.solved for row in rows))
    at_once = share(sum(row.solved and row.attempts == 1 for row in rows))
    return (
        f"{name:22}{len(rows):5}{solved:>12}{at_once:>16}{mean(r.attempts for r in rows):7.1f}"
        f"{mean(r.test_runs for r in rows):11.1f}{mean(r.tokens for r in rows):8.0f}"
        f"{mean(r.seconds for r in rows):9.1f}"
    )
