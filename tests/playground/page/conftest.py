from contextlib import contextmanager

import pytest

from tests.playground.chromium import chromium
from tests.playground.page.driver import Person


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def arriving(browser):
    """Fails its test on a script error, a policy violation or a request to another host."""

    @contextmanager
    def arrive(stack, width=1400, height=860):
        with browser.new_context(viewport={"width": width, "height": height}) as context:
            person = Person(stack, context)
            yield person
        assert person.complaints == []

    return arrive


@pytest.fixture
def person(arriving, stack):
    with arriving(stack) as arrived:
        yield arrived
