"""The ending of `hotloop fix`: words on stderr, and on stdout only what a program could use."""

import json
import os
import sys
from contextlib import suppress

from rich.console import Console

from agent import Result
from playground.commands.fix.progress import Progress
from playground.commands.fix.terminal import coloured_diff
from playground.runs.frames import report


def print_json(result: Result, applied: list[str], progress: Progress) -> None:
    _write_out(f"{json.dumps({**report(result), 'applied': applied})}\n".encode())
    progress.conclude(result)


def print_plainly(result: Result, applied: list[str], progress: Progress) -> None:
    if result.brings_change and not sys.stdout.isatty():
        _write_out(result.patch)
    elif result.diff:
        # A try that failed stays off stdout, where `| git apply` would take it for a mend.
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
    """Unbuffered, so that a reader that has left, like `head`, causes no error at our exit."""
    with suppress(BrokenPipeError):
        while data:
            data = data[os.write(sys.stdout.fileno(), data) :]
