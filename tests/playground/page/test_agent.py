"""The agent in the page, with the model that a laptop gets."""

import re

import pytest
from playwright.sync_api import expect

from tests.playground.page.driver import RATE
from tests.playground.projects import BROKEN, STUCK
from tests.playground.stack import running_stack

LAPTOP_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
TWO_BUGS = BROKEN | {
    "area.py": "def area(width, height):\n    return width + height\n",
    "test_area.py": "from area import area\n\n\ndef test_area():\n    assert area(2, 3) == 6\n",
}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with running_stack(tmp_path_factory.mktemp("laptop"), f"--model={LAPTOP_MODEL}") as running:
        yield running


def test_a_first_visit_is_one_click_from_a_mended_bug(person):
    tab = person.open()
    expect(tab.at("#console-summary")).to_contain_text("failed")
    example = tab.text

    tab.button("Run agent").click()
    expect(tab.button("Stop agent")).to_be_focused()
    tab.go_to(1)
    tab.type("\n# typed meanwhile")

    expect(tab.at(".result h3")).to_have_text("Solved")
    expect(tab.at("#rate-source")).to_have_text(re.compile(r"^Agent, \d+ repl"))
    expect(tab.at("#rate")).to_have_text(RATE)
    expect(tab.at(".totals")).to_contain_text(tab.at("#rate").text_content())
    expect(tab.at(".entry summary b")).to_contain_text(["Inspect", "Plan", "Try 1"])
    expect(tab.at(".clock")).to_contain_text(re.compile(r"Writing [\d.]+ m?s.*Testing [\d.]+ m?s"))
    tab.at(".steps > summary").click()
    last_try = tab.at(".entry").last
    last_try.locator("summary").click()
    expect(last_try.locator("ins").first).to_be_visible()
    expect(last_try).to_contain_text("The whole suite: 4 passed.")
    typed = tab.text
    assert typed.replace("\n# typed meanwhile", "") == example

    tab.button("Accept").click()

    expect(tab.at("#console-summary")).to_have_text(re.compile("^4 passed"))
    assert "# typed meanwhile" in tab.stored("laps.py")
    tab.go_to(1)
    tab.press("ControlOrMeta+Z")
    assert tab.text == typed


def test_a_result_is_decided_file_by_file_and_reopened(person):
    tab = person.open({path: text.replace("\n", "\r\n") for path, text in TWO_BUGS.items()})
    tab.button("Run agent").click()
    expect(tab.at(".result .change")).to_have_count(2)
    tab.open_file("calc.py")
    tab.go_to(2)
    tab.type("  # mine")

    tab.button("Reject", "[aria-label='area.py']").click()
    expect(tab.at(".rejected")).to_be_visible()
    tab.button("Accept", "[aria-label='calc.py']").click()
    tab.button("Keep both").click()

    expect(tab.at(".accepted")).to_be_visible()
    files = person.exported(tab.workspace)
    assert files["area.py"].decode() == TWO_BUGS["area.py"].replace("\n", "\r\n")
    assert re.search(rb"a - b  # mine\r\n=======\r\n.*\+.*>>> agent", files["calc.py"], re.DOTALL)

    person.call("DELETE", f"{tab.workspace}/files", {"path": "test_calc.py"})
    person.call("DELETE", f"{tab.workspace}/files", {"path": "test_area.py"})
    tab.button("Run agent").click()
    expect(tab.at(".result h3")).to_have_text(["Solved", "No tests"])
    tab.reload()
    expect(tab.at(".decision > span")).to_have_text(["Rejected", "Accepted"])


def test_a_run_is_watched_through_a_reload_and_a_restart_and_then_stopped(person, stack):
    tab = person.open(STUCK)
    with person.socket() as client:  # the page's own runs would give up on this test
        client.send({"type": "run", "id": 1, "workspace": tab.workspace, "test_seconds": 300})
        client.next(1)

    tab.reload()
    expect(tab.at(".doing")).to_have_text("Running the tests…")
    stack.child("playground.commands.web").kill()
    expect(tab.at(".doing")).to_contain_text("Reconnecting")
    tab.button("Stop agent").click()

    expect(tab.at(".result h3")).to_have_text("Stopped")
    expect(tab.button("Run agent")).to_be_enabled()
