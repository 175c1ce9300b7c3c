"""Judges tries on other threads, several at once where the machine has the cores."""

import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue

from agent import limits
from agent.checks.judge import Judge, Verdict
from agent.checks.outcome import Trial
from agent.sandbox import Sandbox, SandboxError
from agent.task import Task
from agent.workspace.version import Version


class SandboxPool:
    """Starts with the judge's own sandbox. `close` ends those that `grow` added."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._added: list[Sandbox] = []
        self._idle: SimpleQueue[Sandbox] = SimpleQueue()
        self._idle.put(judge.sandbox)
        by_cores = len(os.sched_getaffinity(0)) // limits.CORES_PER_SANDBOX
        by_size = limits.POOL_BYTES // max(judge.sandbox.project_bytes, 1)
        self.size = max(1, min(limits.POOL_SANDBOXES, by_cores, by_size))
        self._threads = ThreadPoolExecutor(self.size)

    def grow(self) -> None:
        """Starts the other sandboxes in the background. Each takes tries once it is ready."""
        while len(self._added) < self.size - 1:
            self._added.append(sandbox := self._judge.sandbox.duplicate())
            self._threads.submit(self._start, sandbox)

    def submit(
        self, version: Version, kept: Trial, task: Task, stop: threading.Event
    ) -> Future[Verdict]:
        def test() -> Verdict:
            sandbox = self._idle.get()
            try:
                return self._judge.using(sandbox, stop).test(version, kept, task)
            finally:
                self._idle.put(sandbox)

        return self._threads.submit(test)

    def close(self) -> None:
        for sandbox in self._added:
            self._threads.submit(sandbox.close)
        self._threads.shutdown()

    def _start(self, sandbox: Sandbox) -> None:
        with suppress(SandboxError):  # the search only goes slower without it
            sandbox.start()
            self._idle.put(sandbox)
