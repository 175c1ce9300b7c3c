import pytest


@pytest.fixture(scope="module", autouse=True)
def warm_sandboxes():
    from tests.agent.scripted import WARM_SANDBOXES

    yield
    while WARM_SANDBOXES:
        WARM_SANDBOXES.popitem()[1].close()
