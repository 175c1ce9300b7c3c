"""Runs the agent on a folder, writes its change if asked to, and reports."""

import threading
from dataclasses import replace

from agent import AgentError, apply
from playground.commands.fix.local_agent import CANCELLED, LocalAgent, folder_named
from playground.commands.fix.options import FixOptions
from playground.commands.fix.progress import Progress
from playground.commands.fix.report import print_json, print_plainly
from playground.commands.processes.supervisor import stop_on_signals
from playground.config import Config
from playground.errors import SetupError

INTERRUPTED = 130  # the exit status that shells give to Ctrl-C


def fix(config: Config, options: FixOptions) -> int:
    """The exit status, which is 0 only when the tests pass."""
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

    report = print_json if options.json else print_plainly
    report(result, applied, progress)
    return INTERRUPTED if cancel.is_set() else 0 if result.tests_pass else 1


def _cancel_on_signals(cancel: threading.Event) -> None:
    """The first lets the agent wind up and give its best try. The next doesn't wait for that."""

    def handle(*_: object) -> None:
        stop_on_signals()
        cancel.set()

    stop_on_signals(handle)
