"""A model for one command: the running server's if it is the wanted one, else a private worker."""

import re
import tempfile
import threading
import time
from collections.abc import Generator
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from agent.polling import polling
from inference.client import Client, WorkerInfo
from inference.errors import InferenceError
from inference.events import Event
from inference.request import Request
from playground.config import Config
from playground.data_folder import DataFolder
from playground.errors import SetupError
from playground.fix.options import Options
from playground.fix.progress import Progress
from playground.launcher.programs import WORKER_EXPLAINED_ITSELF, worker_command
from playground.launcher.redis_build import find_or_fetch_redis, find_redis
from playground.launcher.redis_server import redis_command, redis_problem
from playground.launcher.supervisor import (
    POLL_SECONDS,
    Program,
    ProgramEndedError,
    Supervisor,
    supervised,
)

LOG_LINE = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d (.*)")
LAST_WORDS = 10  # lines of a log that are shown when its program crashed


class ModelHost:
    """A model client that finds or starts its worker at the first request, if there is one."""

    def __init__(
        self, config: Config, options: Options, progress: Progress, cancel: threading.Event
    ) -> None:
        self._config = config
        self._model, self._dtype, self._context = options.model, options.dtype, options.context
        self._served_as = ""  # the wanted model's name on the running server
        self._finding = threading.Lock()
        self._progress = progress
        self._cancel = cancel
        self._client: Client | None = None
        self._supervisor: Supervisor | None = None
        self._started = ExitStack()
        self._lines_said = 0

    def stream(self, request: Request) -> Generator[Event, None, None]:
        try:
            with self._finding:
                if not self._client:
                    with self._progress.loading():
                        self._client = self._join_server() or self._start_worker()
            events = self._client.stream(replace(request, model=self._served_as))
            with self._cancelled_if_a_program_ends(request.id), closing(events):
                for event in events:
                    self._require_programs()
                    yield event
        except ProgramEndedError as error:
            raise SetupError(_why_it_ended(error)) from None

    def cancel(self, request_id: str) -> None:
        if self._client:
            self._client.cancel(request_id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._started.close()

    def _require_programs(self) -> None:
        if self._supervisor:
            self._supervisor.require_all_alive("during the run")

    def _cancelled_if_a_program_ends(self, request_id: str) -> AbstractContextManager[None]:
        """Nothing restarts a private worker, so its request must not wait for a successor."""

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
        workers = list(filter(self._may_have_model, _workers(client)))
        if workers and not any(worker.state == "ready" for worker in workers):
            self._say("Waiting for the running server to load its model.")
        # The workers with one model share a queue, so any of them may get a request.
        while workers and all(map(self._may_suit, workers)):
            if ready := next((worker for worker in workers if worker.state == "ready"), None):
                self._say(f"Using the running server's {ready.model}, on {ready.device}.")
                self._served_as = ready.model if self._model else ""
                return client
            self._stop_if_cancelled()
            time.sleep(POLL_SECONDS)
            workers = list(filter(self._may_have_model, _workers(client)))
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
            ready = any(worker.state == "ready" for worker in _workers(client))
            self._pass_on(log)
            return ready

        supervisor.wait_until(is_ready)
        return client

    def _redis_program(self) -> Path:
        folder = self._config.folder
        if program := find_redis(folder.redis_build):
            return program
        folder.create()
        return find_or_fetch_redis(folder.redis_build)

    def _pass_on(self, log: Path) -> None:
        """What the worker has logged since the last look: downloads, the model and the engine."""
        lines = log.read_text(errors="replace").split("\n")[:-1]
        for line in lines[self._lines_said :]:
            if logged := LOG_LINE.fullmatch(line):
                self._say(logged[1])
        self._lines_said = len(lines)

    def _stop_if_cancelled(self) -> None:
        if self._cancel.is_set():
            raise KeyboardInterrupt

    def _say(self, sentence: str) -> None:
        self._progress.note("model", sentence)


def _workers(client: Client) -> list[WorkerInfo]:
    with suppress(InferenceError):
        return client.workers()
    return []


def _why_it_ended(error: ProgramEndedError) -> str:
    """Its log is about to be deleted, so the message quotes it."""
    log = error.program.log
    lines = log.read_text(errors="replace").splitlines() if log else []
    if error.status == WORKER_EXPLAINED_ITSELF and lines:
        return lines[-1]
    without_log = ProgramEndedError(replace(error.program, log=None), error.status, error.when)
    complaints = [line for line in lines if not LOG_LINE.fullmatch(line)]
    return "\n".join([str(without_log), *complaints[-LAST_WORDS:]])
