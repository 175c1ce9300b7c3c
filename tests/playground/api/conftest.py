import pytest

from inference import limits
from tests.playground.api.editor import open_editor
from tests.playground.api.idle import idle_clients
from tests.playground.api.steered import steered_stack
from tests.playground.api.ways import Front
from tests.playground.stack import wait_for


@pytest.fixture(scope="session")
def steered(tmp_path_factory, redis_on_path):
    folder = tmp_path_factory.mktemp("steered")
    # The idle clients connect now, so that other tests fill their minute.
    with steered_stack(folder) as running, idle_clients(running) as running.idle:
        yield running
    assert "Traceback" not in running.output, running.output


@pytest.fixture
def model(steered, monkeypatch):
    monkeypatch.setattr(limits, "DELTA_INTERVAL", 0)  # a delta for every pass
    yield steered.model
    wait_for(lambda: not (steered.waiting() or steered.model.busy), "the work to stop")


@pytest.fixture(scope="session")
def editor(steered):
    with open_editor(steered.url) as opened:
        yield opened


@pytest.fixture
def front(way, steered, editor):
    return Front(way, steered, editor)
