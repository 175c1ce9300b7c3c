"""Runs the agent on a folder, writes its change if asked to, and reports."""

import os
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

from agent import AgentError, Budget, Project, Result, apply, run_agent
from agent.sandbox import self_test
from playground.config import Config, program_path
from playground.errors import SetupError
from playground.fix.model_host import ModelHost
from playground.fix.options import Options
from playground.fix.progress import Progress
from playground.fix.report import print_json, print_plainly
from playground.launcher.supervisor import stop_on_signals
from playground.telemetry.recording.command import recorded

INTERRUPTED = 130  # the exit status that shells give to Ctrl-C


def fix(config: Config, options: Options) -> int:
    """The exit status, which is 0 only when the tests pass."""
    stop_on_signals()
    cancel = threading.Event()
    progress = Progress()
    applied: list[str] = []
    result = Result("cancelled", "The run was cancelled.")
    try:
        with progress.live():
            project = _read(options)
            result = _solve(project, config, options, progress, cancel)
        if options.apply and not cancel.is_set():
            applied = apply(project, result)
    except (AgentError, SetupError) as error:
        if not cancel.is_set():  # Ctrl-C also ends the programs that look the project over
            result = replace(result, status="error", message=str(error))
    except KeyboardInterrupt:
        cancel.set()

    report = print_json if options.json else print_plainly
    report(result, applied, progress)
    return INTERRUPTED if cancel.is_set() else 0 if result.tests_pass else 1


def _read(options: Options) -> Project:
    if not options.folder:  # as from a script's unset variable
        raise SetupError("DIR is empty. Name the project's folder, or . for the current one.")
    return Project.from_folder(
        Path(os.path.expanduser(options.folder)).absolute(),  # noqa: PTH111 (Path's can raise)
        python=options.python and program_path(options.python),
        tests=options.tests,
        test_seconds=options.test_seconds,
    )


def _solve(
    project: Project, config: Config, options: Options, progress: Progress, cancel: threading.Event
) -> Result:
    if reason := self_test():
        raise SetupError(f"The tests can't be run safely here, so nothing was tried. {reason}")
    progress.note("project", f"{project.root}, tested with {project.python}")
    budget = Budget(attempts=options.max_attempts, seconds=options.max_seconds)
    _cancel_on_signals(cancel)
    with ModelHost(config, options.model, progress, cancel) as model:
        run = partial(run_agent, project, task=options.task, budget=budget, cancel=cancel)
        return recorded(config, run, model, progress.show)


def _cancel_on_signals(cancel: threading.Event) -> None:
    """The first lets the agent wind up and give its best try. The next doesn't wait for that."""

    def handle(*_: object) -> None:
        stop_on_signals()
        cancel.set()

    stop_on_signals(handle)
