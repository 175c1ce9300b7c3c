"""Has the agent do a set of everyday tasks. Run with the same options again, it goes on."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from agent import AgentError, Budget, Event, Permissions, Project, Result, Writing, run_agent
from agent.sandbox import SandboxError
from benchmarks.everyday.checks import answer_fault, change_fault, run_suite
from benchmarks.everyday.tasks import SETS, Files, Task, read_tasks
from inference.client import Client
from inference.errors import exit_status

NO_TIME_LIMIT = 86_400.0  # so that a result doesn't depend on the machine's speed
INDENT = "\n" + " " * 12


def main(arguments: list[str] | None = None) -> int:
    options = _parse(arguments)
    return exit_status(lambda: _run(options), AgentError, SandboxError, OSError)


def _run(options: argparse.Namespace) -> int:
    tasks = _chosen(read_tasks(options.set), options.only)
    if options.validate:
        return _validate(tasks)
    _evaluate(tasks, options)
    print(*_summary(_read_rows(tasks, options)), sep="\n")
    return 0


def _chosen(tasks: list[Task], ids: list[str] | None) -> list[Task]:
    if unknown := set(ids or ()) - {task.id for task in tasks}:
        raise AgentError(f"This set has no task {', '.join(sorted(unknown))}.")
    return [task for task in tasks if not ids or task.id in ids]


def _evaluate(tasks: list[Task], options: argparse.Namespace) -> None:
    options.results.touch()
    finished = {row["id"] for row in _read_rows(tasks, options)}
    for task in (task for task in tasks if task.id not in finished):
        if options.verbose:
            print(f"\n== {task.id}: {task.prompt}", flush=True)
        with Client(options.redis_url) as client:
            result = run_agent(
                Project.from_files(task.files),
                client,
                task.prompt,
                emit=_Printer() if options.verbose else lambda _: None,
                budget=Budget(seconds=options.max_seconds),
                seed=options.seed,
                permissions=Permissions(may_delete=True),
            )
        if result.status == "error":  # it isn't recorded, so that the next start tries it again
            print(f"{task.id}: ERROR, not recorded. {result.message}", flush=True)
            continue
        row = {"set": options.set, "seed": options.seed, **_row(task, result)}
        with options.results.open("a") as file:
            print(json.dumps(row), file=file)
        if options.verbose:
            print(result.message)
        print(_line(row), flush=True)


def _row(task: Task, result: Result) -> dict:
    fault = _fault(task, result)
    best_try_right = fault is None
    if result.diff and not result.brings_change and not task.facts:
        tried = _patched(task.files, result.patch)
        best_try_right = tried is not None and change_fault(task, tried) is None
    copied = ("status", "evidence", "message", "diff", "attempts", "tokens", "seconds")
    return {
        "id": task.id,
        "kind": task.kind,
        "right": fault is None,
        "best_try_right": best_try_right,
        "fault": fault,
        **{name: getattr(result, name) for name in copied},
    }


def _fault(task: Task, result: Result) -> str | None:
    if task.facts:
        if result.brings_change or result.status != "answered":
            return "A question must end as answered, with no change."
        return answer_fault(task, result.message)
    if not result.brings_change:
        return "Nothing was changed."
    kept = {path: text for path, text in task.files.items() if path not in result.deleted}
    return change_fault(task, kept | result.changes)


def _patched(files: Files, patch: bytes) -> Files | None:
    """Returns `files` with the patch applied, or None if git refuses the patch."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(text.encode())
        env = os.environ | {"GIT_CEILING_DIRECTORIES": str(folder.parent)}
        git = subprocess.run(
            ["git", "apply"], input=patch, cwd=folder, env=env, capture_output=True, check=False
        )
        if git.returncode:
            return None
        return {
            str(file.relative_to(folder)): file.read_bytes().decode(errors="surrogateescape")
            for file in folder.rglob("*")
            if file.is_file() and not file.is_symlink()
        }


def _read_rows(tasks: list[Task], options: argparse.Namespace) -> list[dict]:
    wanted = {(options.set, options.seed, task.id) for task in tasks}
    rows = map(json.loads, options.results.read_text().splitlines())
    return [row for row in rows if (row["set"], row["seed"], row["id"]) in wanted]


def _line(row: dict) -> str:
    verdict = "right" if row["right"] else "WRONG"
    if row["best_try_right"] and not row["right"]:
        verdict += ", though its best try was right"
    ending = f"{row['status']}, evidence {row['evidence']}"
    spent = f"{row['attempts']} tries, {row['tokens']} tokens, {row['seconds']:.0f} s"
    return f"{row['id']}: {verdict} ({ending}; {spent}) {row['fault'] or ''}".rstrip()


def _summary(rows: list[dict]) -> list[str]:
    wrong = [row for row in rows if not row["right"]]
    groups = {
        "Wrong": wrong,
        "Wrong with `evidence: tests`": [row for row in wrong if row["evidence"] == "tests"],
        "Wrong and ended as `passed`": [row for row in wrong if row["status"] == "passed"],
        "Wrong, with a best try that was right": [row for row in wrong if row["best_try_right"]],
    }
    return [
        f"Right: {len(rows) - len(wrong)} of {len(rows)}",
        *(
            " ".join([f"{title}: {len(group)}", *(row["id"] for row in group)])
            for title, group in groups.items()
        ),
    ]


def _validate(tasks: list[Task]) -> int:
    invalid = 0
    for task in tasks:
        flaw = _flaw(task)
        invalid += flaw is not None
        print(f"{task.id}: {flaw or 'valid'}", flush=True)
    print(f"Valid: {len(tasks) - invalid} of {len(tasks)}")
    return 1 if invalid else 0


def _flaw(task: Task) -> str | None:
    """Returns why the task's check can't be trusted, or None if it can."""
    if task.facts:
        if not answer_fault(task, task.prompt):
            return "The question holds its own answer."
        return answer_fault(task, task.answer)
    if fault := change_fault(task, task.solved):
        return f"The reference solution is rejected. {fault}"
    if not change_fault(task, task.files):
        return "The untouched project is accepted."
    failing = run_suite(task.language, task.files).failures.keys()
    if task.kind != "failing test" and failing != set(task.still_failing):
        return f"At the start, the failing tests are {sorted(failing)}."
    return None


class _Printer:
    """Prints each step, and before it the reply that the model wrote."""

    def __init__(self) -> None:
        self._reply: tuple[int, str] | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, Writing):
            if self._reply != (event.attempt, event.place):
                self._end_reply()
                self._reply = event.attempt, event.place
                print(f"{'':10}reply {event.attempt}, {event.place}:", end=f"{INDENT}| ")
            print(event.text.replace("\n", f"{INDENT}| "), end="", flush=True)
        else:
            self._end_reply()
            lines = [f"{event.seconds:6.1f} s  {event.phase}: {event.summary}", *event.details]
            print(*lines, *event.diff.splitlines(), sep=INDENT, flush=True)

    def _end_reply(self) -> None:
        if self._reply:
            print()
        self._reply = None


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks everyday",
        description="Measure the agent on everyday tasks.",
    )
    add = parser.add_argument
    add("set", choices=SETS)
    add("--redis-url", default=os.environ.get("REDIS_URL"), help="of a worker; or set REDIS_URL")
    add("--only", nargs="+", metavar="ID", help="run only these tasks")
    add("--results", type=Path, default=Path("everyday.jsonl"), help="default: %(default)s")
    add("--verbose", action="store_true", help="print each step and each reply")
    add("--max-seconds", type=float, default=NO_TIME_LIMIT, help="for a task (default: no limit)")
    add("--seed", type=int, default=0, help="fixes the samples")
    add("--validate", action="store_true", help="test the checks themselves, without a model")
    options = parser.parse_args(arguments)
    if not (options.validate or options.redis_url):
        parser.error("name the Redis server with --redis-url or REDIS_URL")
    return options


if __name__ == "__main__":
    sys.exit(main())
