"""Runs the agent in this process, on a local folder, with one model for the whole command."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from uuid import UUID

from agent import Budget, ModelClient, Permissions, Project, Result, Turn, run_agent
from agent.sandbox import self_test
from agent.workspace.writing import recover
from inference.client import Client
from playground.commands.fix.model_host import LoadingCancelledError, ModelHost
from playground.commands.fix.options import AgentOptions
from playground.commands.fix.progress import Display
from playground.commands.processes.redis_server import redis_problem
from playground.commands.processes.supervisor import POLL_SECONDS
from playground.config import Config, model_key, program_path
from playground.errors import SetupError
from playground.outside_model import OutsideModel
from playground.runs.outside import with_outside_model
from playground.telemetry.recording.runs import Command, LocalRun, recorded

CANCELLED = Result("cancelled", "The run was cancelled.")


class LocalAgent(AbstractContextManager["LocalAgent"]):
    """The agent as the flags set it up. It raises `AgentError` or `SetupError` for the user."""

    def __init__(self, config: Config, options: AgentOptions, command: Command = "fix") -> None:
        self._config = config
        self._command = command
        self._options = options
        self._permissions = Permissions(
            options.edit_tests, may_delete=True, protected=tuple(options.protect)
        )
        self._host = ModelHost(config, options)
        self._running = threading.Lock()
        self._sandbox_passed = False
        self._noted: set[str] = set()

    def __exit__(self, *_: object) -> None:
        self._host.close()

    def read(self, folder: Path, display: Display) -> Project:
        """Returns the project as it is on the disk now."""
        options = self._options
        if recover(Path(os.path.realpath(folder))):
            display.note("project", "An earlier change was cut short, so its files were put back.")
        return Project.from_folder(
            folder,
            python=options.python and program_path(options.python),
            tests=options.tests,
            test_seconds=options.test_seconds,
            test_command=options.test_command or "",
            variables=dict(options.variables),
        )

    def prepare(self, project: Project, display: Display) -> None:
        """Checks that tests can be run safely, and says how the project's are run."""
        if not self._sandbox_passed and (reason := self_test()):
            raise SetupError(f"The tests can't be run safely here, so nothing was tried. {reason}")
        self._sandbox_passed = True
        python = f" on {project.python}" if project.runner.is_pytest else ""
        sentence = f"{project.root}, tested with {project.runner.name}{python}"
        self._note_once(display, "project", sentence)

    def run(
        self,
        project: Project,
        task: str,
        display: Display,
        cancel: threading.Event,
        earlier: Sequence[Turn] = (),
        conversation: UUID | None = None,
    ) -> Result:
        """Works on a project that `prepare` has seen. Several threads need `reserved` for this."""
        start = partial(
            run_agent,
            project,
            task=task,
            budget=Budget(attempts=self._options.max_attempts, seconds=self._options.max_seconds),
            cancel=cancel,
            permissions=self._permissions,
            earlier=earlier,
        )
        run = LocalRun(start, self._command, conversation)
        try:
            with self._model(display, cancel) as model, _environment_kept():
                return recorded(self._config, run, model, display.show)
        except LoadingCancelledError:
            return CANCELLED

    @contextmanager
    def reserved(self, display: Display, cancel: threading.Event) -> Iterator[bool]:
        """Waits until no other thread is using the agent. Yields False if cancelled first."""
        if self._running.locked():
            display.note("model", "Waiting for another conversation's turn to end.")
        while not self._running.acquire(timeout=POLL_SECONDS):
            if cancel.is_set():
                yield False
                return
        try:
            yield True
        finally:
            self._running.release()

    @contextmanager
    def _model(self, display: Display, cancel: threading.Event) -> Iterator[ModelClient]:
        options, redis_url = self._options, self._config.redis_url
        if not (options.model_url and options.model):
            self._host.begin_run(display, cancel)
            yield self._host
            return
        outside = OutsideModel(options.model_url, options.model, model_key())
        sentence = f"Using {outside.name} at {outside.host}, which is sent your code."
        self._note_once(display, "model", sentence)
        server = nullcontext() if redis_problem(redis_url) else Client(redis_url)
        with server as own, with_outside_model(outside, own) as client:
            yield client

    def _note_once(self, display: Display, subject: str, sentence: str) -> None:
        if sentence not in self._noted:
            self._noted.add(sentence)
            display.note(subject, sentence)


def folder_named(name: str) -> Path:
    """Returns the folder that DIR on a command line names."""
    if not name:  # as from a script's unset variable
        raise SetupError("DIR is empty. Name the project's folder, or . for the current one.")
    return Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 (Path's can raise)


@contextmanager
def _environment_kept() -> Iterator[None]:
    """Restores the environment: recording sets DJANGO_SETTINGS_MODULE, which tests mustn't see."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
