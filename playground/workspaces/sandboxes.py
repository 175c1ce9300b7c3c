"""Whether this process may run code, and the web process's own sandboxes.

Those are apart from Celery's, so that no agent keeps a person waiting.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from django.conf import settings

from agent.sandbox import Sandbox, self_test
from agent.sandbox.shell.toolchains import toolchains
from playground import limits
from playground.errors import WorkspaceError

log = logging.getLogger(__name__)


class SandboxState:
    """Caches a passed self-test. A failed one is tried again, since a full disk can cause it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._problem: str | None = None
        self._due: float | None = 0

    def problem(self) -> str | None:
        """Returns why this process must run no code, or None if the self-test passed."""
        with self._lock:
            if self._due is not None and time.monotonic() >= self._due:
                before, self._problem = self._problem, self_test(settings.HOTLOOP.sandbox_python)
                self._due = time.monotonic() + limits.SANDBOX_RETRY if self._problem else None
                if self._problem and self._problem != before:
                    log.warning("The agent's runs are off. %s", self._problem)
            return self._problem


sandbox_problem = SandboxState().problem


class WarmSandbox:
    """A sandbox with a workspace's files, kept between runs. Later edits go to it as changes."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self.sandbox = Sandbox(
            files,
            python=settings.HOTLOOP.sandbox_python,
            surroundings=toolchains(files, owners_project=False),
        )
        self.changes: dict[str, bytes] = {}
        self.expiry: threading.Timer | None = None
        self._files = files

    def catch_up(self, files: dict[str, bytes]) -> bool:
        """Takes in the edits. Returns False if a deletion or a large change needs a new sandbox."""
        if _file_types(files) != _file_types(self._files):  # they decide its toolchains
            return False
        self.changes = {path: data for path, data in files.items() if self._files.get(path) != data}
        size = sum(map(len, self.changes.values()))
        return self._files.keys() <= files.keys() and size <= limits.WARM_CHANGE_BYTES


class Sandboxes:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running = Counter[str]()
        self._warm: dict[str, WarmSandbox] = {}  # by workspace, the oldest first

    @contextmanager
    def slot_for(self, owner: str) -> Iterator[None]:
        with self._lock:
            if self._running[owner] >= limits.PROGRAMS_PER_OWNER:
                message = f"You are running {limits.PROGRAMS_PER_OWNER} programs. Stop one."
                raise WorkspaceError("busy", message)
            if self._running.total() >= limits.PROGRAMS:
                message = f"This server is running {limits.PROGRAMS} programs. Try again soon."
                raise WorkspaceError("busy", message)
            self._running[owner] += 1
        try:
            yield
        finally:
            with self._lock:
                self._running -= Counter([owner])

    @contextmanager
    def copy_of(self, workspace: str, files: dict[str, bytes]) -> Iterator[WarmSandbox]:
        with self._lock:
            copy = self._warm.pop(workspace, None)
        if copy and not copy.catch_up(files):
            _close(copy)
            copy = None
        copy = copy or WarmSandbox(files)
        try:
            yield copy
        finally:
            self._keep(workspace, copy)

    def _keep(self, workspace: str, copy: WarmSandbox) -> None:
        if copy.expiry:
            copy.expiry.cancel()
        copy.expiry = threading.Timer(limits.WARM_SECONDS, self._expire, [workspace, copy])
        copy.expiry.daemon = True
        copy.expiry.start()
        with self._lock:
            surplus = self._warm.pop(workspace, None)
            self._warm[workspace] = copy
            if len(self._warm) > limits.WARM_SANDBOXES:
                surplus = self._warm.pop(next(iter(self._warm)))
        if surplus:
            _close(surplus)

    def _expire(self, workspace: str, copy: WarmSandbox) -> None:
        with self._lock:
            if self._warm.get(workspace) is not copy:
                return
            del self._warm[workspace]
        _close(copy)


def _file_types(paths: Collection[str]) -> set[str]:
    return {path if path.endswith("package.json") else path.rpartition(".")[2] for path in paths}


def _close(copy: WarmSandbox) -> None:
    if copy.expiry:
        copy.expiry.cancel()
    copy.sandbox.close()


sandboxes = Sandboxes()
