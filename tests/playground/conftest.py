"""One real stack for the whole session: Redis, Celery, Daphne, and a worker with a small model."""

import os

import pytest

from playground.commands.processes.redis_build import find_or_fetch_redis
from playground.telemetry.recording.writer import _writer
from tests.playground.stack import running_stack


@pytest.fixture(scope="session", autouse=True)
def redis_on_path(redis_build):
    """So that a machine without Redis fetches it once, and not for each data folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{os.environ['PATH']}:{find_or_fetch_redis(redis_build).parent}")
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
    assert "Traceback" not in running.output, running.output


@pytest.fixture
def api(stack):
    with stack.client() as client:
        yield client
