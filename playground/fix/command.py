"""Runs the agent on a folder, writes its change if asked to, and reports."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from agent import AgentError, Budget, ModelClient, Permissions, Project, Result, apply, run_agent
from agent.sandbox import self_test
from agent.workspace.writing import recover
from inference.client import Client
from playground.config import Config, model_key, program_path
from playground.errors import SetupError
from playground.fix.model_host import ModelHost
from playground.fix.options import Options
from playground.fix.progress import Progress
from playground.fix.report import print_json, print_plainly
from playground.launcher.redis_server import redis_problem
from playground.launcher.supervisor import stop_on_signals
from playground.outside_model import OutsideModel
from playground.runs.outside import with_outside_model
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
            project = _read(options, progress)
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


def _read(options: Options, progress: Progress) -> Project:
    if not options.folder:  # as from a script's unset variable
        raise SetupError("DIR is empty. Name the project's folder, or . for the current one.")
    folder = Path(os.path.expanduser(options.folder)).absolute()  # noqa: PTH111 (Path's can raise)
    if recover(Path(os.path.realpath(folder))):
        progress.note("project", "An earlier --apply was cut short, so its files were put back.")
    return Project.from_folder(
        folder,
        python=options.python and program_path(options.python),
        tests=options.tests,
        test_seconds=options.test_seconds,
        test_command=options.test_command or "",
        variables=dict(options.variables),
    )


def _solve(
    project: Project, config: Config, options: Options, progress: Progress, cancel: threading.Event
) -> Result:
    if reason := self_test():
        raise SetupError(f"The tests can't be run safely here, so nothing was tried. {reason}")
    python = f" on {project.python}" if project.runner.is_pytest else ""
    progress.note("project", f"{project.root}, tested with {project.runner.name}{python}")
    budget = Budget(attempts=options.max_attempts, seconds=options.max_seconds)
    _cancel_on_signals(cancel)
    permissions = Permissions(options.edit_tests, may_delete=True, protected=tuple(options.protect))
    run = partial(
        run_agent, project, task=options.task, budget=budget, cancel=cancel, permissions=permissions
    )
    with _model(config, options, progress, cancel) as model:
        return recorded(config, run, model, progress.show)


@contextmanager
def _model(
    config: Config, options: Options, progress: Progress, cancel: threading.Event
) -> Iterator[ModelClient]:
    if not (options.model_url and options.model):
        with ModelHost(config, options, progress, cancel) as host:
            yield host
        return
    outside = OutsideModel(options.model_url, options.model, model_key())
    progress.note("model", f"Using {outside.name} at {outside.host}, which is sent your code.")
    server = nullcontext() if redis_problem(config.redis_url) else Client(config.redis_url)
    with server as own, with_outside_model(outside, own) as client:
        yield client


def _cancel_on_signals(cancel: threading.Event) -> None:
    """The first lets the agent wind up and give its best try. The next doesn't wait for that."""

    def handle(*_: object) -> None:
        stop_on_signals()
        cancel.set()

    stop_on_signals(handle)
