"""Finds a command's model: the running server's if it suits, or else a private worker's."""

import re
import tempfile
import threading
import time
from collections.abc import Generator
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from agent.models.client import polling
from inference.client import Client, WorkerInfo
from inference.events import Event
from inference.request import Request
from playground.commands.fix.options import AgentOptions
from playground.commands.fix.progress import Display
from playground.commands.processes.programs import WORKER_SETUP_FAILED, worker_command
from playground.commands.processes.redis_build import find_or_fetch_redis, find_redis
from playground.commands.processes.redis_server import known_workers, redis_command, redis_problem
from playground.commands.processes.supervisor import (
    POLL_SECONDS,
    Program,
    ProgramEndedError,
    Supervisor,
    supervised,
)
from playground.config import Config
from playground.data_folder import DataFolder
from playground.errors import SetupError

LOG_LINE = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d (.*)")
LOG_TAIL_LINES = 10  # lines of a log that are shown when its program crashed


class LoadingCancelledError(Exception):
    """The run was cancelled while its model was being found or loaded."""


class ModelHost(AbstractContextManager["ModelHost"]):
    """A model client that finds or starts its worker at a run's first request, if there is one.

    A private worker is kept from run to run. Call `begin_run` before each.
    """

    _display: Display
    _cancel: threading.Event

    def __init__(self, config: Config, options: AgentOptions) -> None:
        self._config = config
        self._model, self._dtype, self._context = options.model, options.dtype, options.context
        self._served_as = ""  # the wanted model's name on the running server
        self._finding = threading.Lock()
        self._client: Client | None = None
        self._supervisor: Supervisor | None = None
        self._started = ExitStack()
        self._lines_said = 0
        self._joined = ""  # what the server had at the last run, which is not said again

    def begin_run(self, display: Display, cancel: threading.Event) -> None:
        """Forgets the last run's client, unless its private worker is still alive.

        A server may have stopped since the last run, and a private worker may have died.
        """
        self._display, self._cancel = display, cancel
        with suppress(ProgramEndedError):
            self._require_programs()
            if self._supervisor and self._client:
                return
        self.close()

    def stream(self, request: Request) -> Generator[Event, None, None]:
        try:
            with self._finding:
                client = self._client = self._client or self._find()
            events = client.stream(replace(request, model=self._served_as))
            with self._cancelled_if_a_program_ends(request.id), closing(events):
                for event in events:
                    self._require_programs()
                    yield event
        except ProgramEndedError as error:
            raise SetupError(_why_it_ended(error)) from None

    def cancel(self, request_id: str) -> None:
        if self._client:
            self._client.cancel(request_id)

    def __exit__(self, *_: object) -> None:
        self.close()

    def _find(self) -> Client:
        try:
            with self._display.loading():
                return self._join_server() or self._start_worker()
        except LoadingCancelledError:
            self.close()  # or a download would go on, unseen
            raise

    def close(self) -> None:
        """Ends the private worker, if there is one. The next request finds a model again."""
        self._client, self._supervisor, self._served_as, self._lines_said = None, None, "", 0
        self._started.close()

    def _require_programs(self) -> None:
        if self._supervisor:
            self._supervisor.require_all_alive("during the run")

    def _cancelled_if_a_program_ends(self, request_id: str) -> AbstractContextManager[None]:
        """Cancels the request if the private worker or its Redis ends, as nothing restarts them."""

        def look() -> None:
            try:
                self._require_programs()
            except ProgramEndedError:
                self.cancel(request_id)

        return polling(look, POLL_SECONDS)

    def _join_server(self) -> Client | None:
        if redis_problem(self._config.redis_url):
            return None
        client = self._started.enter_context(Client(self._config.redis_url))
        workers = list(filter(self._may_have_model, known_workers(client)))
        if workers and not any(worker.state == "ready" for worker in workers):
            self._say("Waiting for the running server to load its model.")
        # The workers with one model share a queue, so any of them may get a request.
        while workers and all(map(self._may_suit, workers)):
            if ready := next((worker for worker in workers if worker.state == "ready"), None):
                if (joined := f"{ready.model}, on {ready.device}") != self._joined:
                    self._joined = joined
                    self._say(f"Using the running server's {joined}.")
                self._served_as = ready.model if self._model else ""
                return client
            self._stop_if_cancelled()
            time.sleep(POLL_SECONDS)
            workers = list(filter(self._may_have_model, known_workers(client)))
        return None

    def _may_suit(self, worker: WorkerInfo) -> bool:
        has_dtype = self._dtype in ("auto", worker.dtype)
        return worker.state != "ready" or (has_dtype and worker.context >= (self._context or 0))

    def _may_have_model(self, worker: WorkerInfo) -> bool:
        if not (self._model and worker.model):  # it has no name until its default is chosen
            return True
        if Path(self._model).is_dir():  # the server's relative path may mean another folder
            theirs = Path(worker.model)
            return theirs.is_absolute() and theirs.resolve() == Path(self._model).resolve()
        return worker.model == self._model

    def _start_worker(self) -> Client:
        self._say(f"Starting a worker for {self._model or 'the default model'}.")
        self._joined = ""
        redis = self._redis_program()
        scratch = self._started.enter_context(tempfile.TemporaryDirectory(prefix="hotloop-fix-"))
        folder = DataFolder(Path(scratch))
        private = replace(self._config, folder=folder, external_redis_url=None)
        supervisor = self._supervisor = self._started.enter_context(supervised())
        supervisor.start(Program("Redis", redis_command(redis, folder), folder.log("redis")))
        supervisor.wait_until(lambda: redis_problem(private.redis_url) is None)

        client = self._started.enter_context(Client(private.redis_url))
        log = folder.log("worker")
        flags = {"model": self._model, "dtype": self._dtype, "context": self._context}
        command = worker_command(private, flags)
        supervisor.start(Program("The inference worker", command, log))

        def is_ready() -> bool:
            self._stop_if_cancelled()
            ready = any(worker.state == "ready" for worker in known_workers(client))
            self._relay_log(log)
            return ready

        supervisor.wait_until(is_ready)
        return client

    def _redis_program(self) -> Path:
        folder = self._config.folder
        if program := find_redis(folder.redis_build):
            return program
        folder.create()
        return find_or_fetch_redis(folder.redis_build)

    def _relay_log(self, log: Path) -> None:
        """Shows the worker's new log lines: its downloads, the model and the engine."""
        lines = log.read_text(errors="replace").split("\n")[:-1]
        for line in lines[self._lines_said :]:
            if logged := LOG_LINE.fullmatch(line):
                self._say(logged[1])
        self._lines_said = len(lines)

    def _stop_if_cancelled(self) -> None:
        if self._cancel.is_set():
            raise LoadingCancelledError

    def _say(self, sentence: str) -> None:
        self._display.note("model", sentence)


def _why_it_ended(error: ProgramEndedError) -> str:
    """Returns why a program ended. It quotes the log, which is about to be deleted."""
    log = error.program.log
    lines = log.read_text(errors="replace").splitlines() if log else []
    if error.status == WORKER_SETUP_FAILED and lines:
        return lines[-1]
    without_log = ProgramEndedError(replace(error.program, log=None), error.status, error.when)
    complaints = [line for line in lines if not LOG_LINE.fullmatch(line)]
    return "\n".join([str(without_log), *complaints[-LOG_TAIL_LINES:]])
