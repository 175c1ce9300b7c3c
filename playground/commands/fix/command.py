"""Runs the agent on a folder, writes its change if asked to, and reports.

The report's words go to stderr. Only what a program could use goes to stdout.
"""

import json
import os
import sys
import threading
from contextlib import suppress
from dataclasses import replace

from rich.console import Console

from agent import AgentError, Result, apply
from playground.commands.fix.local_agent import CANCELLED, LocalAgent, folder_named
from playground.commands.fix.options import FixOptions
from playground.commands.fix.progress import Progress, coloured_diff
from playground.commands.processes.supervisor import stop_on_signals
from playground.config import Config
from playground.errors import SetupError
from playground.runs.frames import report

INTERRUPTED = 130  # the exit status that shells give to Ctrl-C


def fix(config: Config, options: FixOptions) -> int:
    """Runs `hotloop fix`, and returns the exit status, which is 0 only when the tests pass."""
    stop_on_signals()
    cancel = threading.Event()
    progress = Progress()
    applied: list[str] = []
    result = CANCELLED
    try:
        with progress.live(), LocalAgent(config, options) as agent:
            project = agent.read(folder_named(options.folder), progress)
            agent.prepare(project, progress)
            _cancel_on_signals(cancel)
            result = agent.run(project, options.task, progress, cancel)
        if options.apply and not cancel.is_set():
            applied = apply(project, result)
    except (AgentError, SetupError) as error:
        if not cancel.is_set():  # Ctrl-C also ends the programs that look the project over
            result = replace(result, status="error", message=str(error))
    except KeyboardInterrupt:
        cancel.set()

    print_result = print_json if options.json else print_plainly
    print_result(result, applied, progress)
    return INTERRUPTED if cancel.is_set() else 0 if result.tests_pass else 1


def _cancel_on_signals(cancel: threading.Event) -> None:
    """Makes the first signal cancel the run, which gives its best try. The next doesn't wait."""

    def handle(*_: object) -> None:
        stop_on_signals()
        cancel.set()

    stop_on_signals(handle)


def print_json(result: Result, applied: list[str], progress: Progress) -> None:
    _write_out(f"{json.dumps({**report(result), 'applied': applied})}\n".encode())
    progress.conclude(result)


def print_plainly(result: Result, applied: list[str], progress: Progress) -> None:
    if result.brings_change and not sys.stdout.isatty():
        _write_out(result.patch)
    elif result.diff:
        # A try that failed stays off stdout, where `| git apply` would take it for a fix.
        console = Console(stderr=not result.brings_change)
        console.print(coloured_diff(result.diff), soft_wrap=True)
    progress.conclude(result)  # an answer may quote a diff, so it stays off stdout too
    if applied:
        for verb, paths in (("Wrote", sorted(result.changes)), ("Deleted", result.deleted)):
            if paths:
                progress.say(f"{verb} {', '.join(paths)}.")
    elif result.brings_change and result.status != "error":
        progress.say("No file was changed. Use --apply, or give the diff to `git apply`.")


def _write_out(data: bytes) -> None:
    """Writes to stdout unbuffered, so a reader that has left, like `head`, causes no error."""
    with suppress(BrokenPipeError):
        while data:
            data = data[os.write(sys.stdout.fileno(), data) :]
