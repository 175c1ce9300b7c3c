"""A real browser, for the tests of pages."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from tests.playground.stack import PATIENCE

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

expect.set_options(timeout=PATIENCE * 1000)


@contextmanager
def chromium():
    """Hold it for one module at most: Playwright's event loop would block the async tests."""
    with sync_playwright() as playwright:
        try:
            browser = _launch(playwright)
        except (Error, subprocess.SubprocessError) as error:
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(f"No Chromium runs here, so install one: {str(error).splitlines()[0]}")
        yield browser
        browser.close()


@contextmanager
def watched_page(browser, url, **options):
    """Fails on a script error, a policy violation or a request to another host than `url`."""
    complaints = []
    with browser.new_context(**options) as context:
        context.set_default_timeout(PATIENCE * 1000)
        page = context.new_page()
        page.on("pageerror", complaints.append)
        page.on("console", lambda line: line.type == "error" and complaints.append(line.text))
        page.on("request", lambda r: r.url.startswith(url) or complaints.append(r.url))
        yield page
    assert complaints == []


def _launch(playwright):
    """The system's Chromium or Chrome, else Playwright's own, downloaded once.

    The headless shell is the same engine without a window's own pages, at half the work.
    """
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), playwright.chromium.executable_path)
    if not Path(program).exists():
        install = [sys.executable, "-m", "playwright", "install", "chromium", "--no-shell"]
        subprocess.run(install, capture_output=True, timeout=PATIENCE, check=True)
    return playwright.chromium.launch(executable_path=program, args=QUIET)
