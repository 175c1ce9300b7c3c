"""One real stack for the whole session: Redis, Celery, Daphne, and a worker with a small model."""

import os
from contextlib import ExitStack

import pytest

from playground.commands.processes.redis_build import find_or_fetch_redis
from playground.telemetry.recording.writer import _writer
from tests.agent.sandbox.environments import plain_python
from tests.playground.stack import is_alive, running_stack, wait_for


@pytest.fixture(scope="session", autouse=True)
def redis_on_path(redis_build):
    """So that a machine without Redis fetches it once, and not for each data folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{os.environ['PATH']}:{find_or_fetch_redis(redis_build).parent}")
        yield


@pytest.fixture(scope="session", autouse=True)
def plain_sandboxes():
    """Servers and commands run tests without our pytest plugins, except in test_package.py."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOTLOOP_SANDBOX_PYTHON", str(plain_python()))
        patch.setenv("VIRTUAL_ENV", str(plain_python().parents[1]))
        yield


@pytest.fixture(autouse=True)
def no_late_records():
    """This process's writer keeps what it couldn't store, and would put it in a later test."""
    yield
    if _writer.cache_info().currsize:
        with (writer := _writer())._writing:
            writer._refused.clear()
            writer._unwritten.clear()


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """Started from a project with modules named like ours, which no process may import."""
    folder = tmp_path_factory.mktemp("stack")
    for name in ("agent", "inference", "playground", "celery"):
        (folder / f"{name}.py").write_text("raise SystemExit('imported the user\\'s module')\n")
    with running_stack(folder) as running:
        yield running
        processes = running.descendants()
    wait_for(lambda: not any(map(is_alive, processes)), "every process to end, its Redis too")
    assert "Traceback" not in running.output, running.output


@pytest.fixture(scope="session")
def live_victim(tmp_path_factory):
    """Returns the stack that `victim` last gave, or a new one if a test has ended that."""
    started = []

    def live():
        if not started or started[-1].process.poll() is not None:
            started.append(running.enter_context(running_stack(tmp_path_factory.mktemp("victim"))))
        return started[-1]

    with ExitStack() as running:
        yield live
    assert not any("Traceback" in one.output for one in started), [one.output for one in started]


@pytest.fixture
def victim(live_victim):
    """A stack whose processes the test may kill."""
    return live_victim()


@pytest.fixture
def api(stack):
    with stack.client() as client:
        yield client
