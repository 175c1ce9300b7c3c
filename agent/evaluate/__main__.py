"""`python -m agent.evaluate TASKS`, which resumes when run again with the same options.

Its results file has a line of JSON for each task, and it sums those up.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from agent import AgentError, Budget, Event, Project, Step, run_agent
from agent.evaluate.tasks import CHECK_SECONDS, KINDS, SETS, make_case, read_problems
from agent.sandbox import SandboxError
from inference.client import Client
from inference.errors import exit_status

NO_TIME_LIMIT = 86_400.0  # so that a result doesn't depend on the machine's speed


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


def main(arguments: list[str] | None = None) -> int:
    options = _parse(arguments)
    return exit_status(lambda: _run(options), AgentError, SandboxError, OSError)


def _run(options: argparse.Namespace) -> None:
    if not options.summary:
        with Client(options.redis_url) as client:
            _evaluate(options, client)
    print(*summary(read_rows(options.results)), sep="\n")


def _evaluate(options: argparse.Namespace, client: Client) -> None:
    problems = read_problems(options.tasks, options.seed)
    budget = Budget(options.max_attempts, options.max_tokens, NO_TIME_LIMIT)
    settings = {  # results files hold these names
        "model": _model(client),
        "seed": options.seed,
        "attempts": options.max_attempts,
        "tokens": options.max_tokens,
    }
    rows = read_rows(options.results)
    if other := next((row.settings for row in rows if row.settings != settings), None):
        raise AgentError(f"{options.results} was measured with {other}. Name another file.")
    options.results.touch()
    finished = {(row.set, row.task) for row in rows}

    for which in options.sets:
        count = 0
        for problem in problems:
            if count == options.count:
                break
            if (which, problem.task_id) in finished:
                count += 1
            elif case := make_case(problem, which, options.seed):
                count += 1
                project = Project.from_files(case.files, test_seconds=CHECK_SECONDS)
                emit = _print_step if options.verbose else lambda _: None
                end = run_agent(project, client, emit=emit, budget=budget, seed=options.seed)
                if end.status == "error":
                    raise AgentError(f"{problem.task_id}: {end.message}")
                spent = end.attempts, end.test_runs, end.tokens, end.seconds
                row = Row(which, problem.task_id, case.bug, end.status, *spent, settings)
                append_row(options.results, row)
                print(f"{which} {count}: {row.task} {row.status}, {row.attempts} tries", flush=True)


def _model(client: Client) -> str:
    models = {f"{w.model} in {w.dtype}" for w in client.workers() if w.state == "ready"}
    if len(models) != 1:
        found = ", ".join(sorted(models)) or "none"
        raise AgentError(f"The evaluation needs ready workers of one model, and found {found}.")
    return models.pop()


def _print_step(event: Event) -> None:
    if isinstance(event, Step):
        lines = [f"{event.seconds:6.1f} s  {event.phase}: {event.summary}", *event.details]
        print(*lines, *event.diff.splitlines(), sep="\n" + " " * 12, flush=True)


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m agent.evaluate", description="Measure the agent on a file of tasks."
    )
    add = parser.add_argument
    add("tasks", nargs="?", type=Path, help="JSON lines in HumanEval's format, plain or gzipped")
    add("--redis-url", default=os.environ.get("REDIS_URL"), help="of a worker; or set REDIS_URL")
    add("--results", type=Path, default=Path("evaluation.jsonl"), help="default: %(default)s")
    add("--sets", nargs="+", choices=SETS, default=SETS, help="default: both")
    add("--count", type=int, default=30, help="tasks of each set (default: %(default)s)")
    add("--seed", type=int, default=0, help="fixes the tasks, the bugs and the samples")
    add("--max-attempts", type=int, default=Budget.attempts, help="default: %(default)s")
    add("--max-tokens", type=int, default=Budget.tokens, help="default: %(default)s")
    add("--verbose", action="store_true", help="print each step")
    add("--summary", action="store_true", help="only print the results so far")
    options = parser.parse_args(arguments)
    if not options.summary and not (options.tasks and options.redis_url):
        parser.error("name the task file, and the Redis server with --redis-url or REDIS_URL")
    if options.count < 1:
        parser.error("--count must be at least 1")
    return options


if __name__ == "__main__":
    sys.exit(main())
