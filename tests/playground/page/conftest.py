import os
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import Error, sync_playwright

from tests.playground.page.driver import Person, launch_chromium


@pytest.fixture(scope="module")  # no wider: Playwright's event loop would block the async tests
def browser():
    with sync_playwright() as playwright:
        try:
            chromium = launch_chromium(playwright)
        except (Error, subprocess.SubprocessError) as error:
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(f"No Chromium runs here, so install one: {str(error).splitlines()[0]}")
        yield chromium
        chromium.close()


@pytest.fixture
def arriving(browser):
    """Fails its test on a script error, a policy violation or a request to another host."""

    @contextmanager
    def arrive(stack):
        with browser.new_context(viewport={"width": 1400, "height": 860}) as context:
            person = Person(stack, context)
            yield person
        assert person.complaints == []

    return arrive


@pytest.fixture
def person(arriving, stack):
    with arriving(stack) as arrived:
        yield arrived
