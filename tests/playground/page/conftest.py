from collections import defaultdict
from contextlib import contextmanager

import pytest

from tests.playground.chromium import chromium
from tests.playground.page.driver import Person
from tests.playground.page.scripted_agent import scripted_agent
from tests.playground.stack import stack_without_tracebacks


@pytest.fixture(scope="package")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="package")
def arriving(browser):
    """Fails its test on a script error, a policy violation or a request to another host.

    A person gets the emptied context of an earlier one, whose cache halves the work of opening
    the page. One who installs a clock, which can't be taken out again, must have their `own`.
    """
    emptied = defaultdict(list)

    @contextmanager
    def arrive(stack, width=1400, height=860, *, own=False):
        spare = [] if own else emptied[width, height]
        viewport = {"width": width, "height": height}
        context = spare.pop() if spare else browser.new_context(viewport=viewport)
        try:
            person = Person(stack, context)
            yield person
            person.leave()
        except BaseException:
            context.close()
            raise
        context.close() if own else spare.append(context)
        assert person.complaints == []

    return arrive


@pytest.fixture
def person(arriving, stack):
    with arriving(stack) as arrived:
        yield arrived


@pytest.fixture(scope="package")
def web_only(tmp_path_factory):
    """A stack with no model, whose runs wait for `agent`."""
    with stack_without_tracebacks(tmp_path_factory.mktemp("web"), "--only=web") as running:
        yield running


@pytest.fixture(scope="package")
def agent(web_only):
    with scripted_agent(web_only) as scripted:
        yield scripted
