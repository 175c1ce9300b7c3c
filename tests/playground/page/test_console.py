"""Run and Run tests."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.playground.projects import BROKEN

WAITING = """\
import sys, time

print(sys.argv[1:], input())
time.sleep(3600)
"""


def test_output_streams_until_the_program_is_stopped(person):
    tab = person.open({"wait.py": WAITING})
    tab.button("Input").click()
    tab.page.get_by_label("Arguments").fill("one 'and two'")
    tab.page.get_by_label("Standard input").fill("naïve 🚀")
    tab.button("Run").click()
    expect(tab.at("#output")).to_have_text("['one', 'and two'] naïve 🚀")

    tab.button("Stop the program").click()

    expect(tab.at("#console-summary")).to_have_text("The run was stopped.")
    expect(tab.button("Run tests")).to_be_focused()


def test_a_failure_links_to_its_line_and_a_run_sees_what_was_just_typed(person):
    tab = person.open(BROKEN)
    tab.button("Run tests").click()
    expect(tab.at("#failures")).to_contain_text("assert -1 == 5")
    for place in ("#failures", "#output"):
        tab.open_file("calc.py")
        tab.button("test_calc.py:5", place).click()
        expect(tab.at("#position")).to_have_text("Ln 5, Col 5")
    expect(tab.at(".ace_gutter-cell.ace_error")).to_have_text("5")

    tab.press("End")
    tab.type(" - 6")
    tab.press("ControlOrMeta+Shift+Enter")

    expect(tab.at("#console-summary")).to_contain_text("1 passed")
    expect(tab.at(".ace_gutter-cell.ace_error")).to_have_count(0)


def test_a_flood_shows_its_end_and_says_so(person):
    tab = person.open({"flood.py": "print('\\n'.join(map(str, range(300_000))))\n1 / 0\n"})
    tab.press("ControlOrMeta+Enter")

    expect(tab.at("#output .rows").last).to_contain_text("ZeroDivisionError")
    expect(tab.at("#output-cut")).to_contain_text("characters were left out")
    expect(tab.at("#console-summary")).to_contain_text("status 1")
    tab.button('File "flood.py", line 2').click()
    expect(tab.at("#position")).to_have_text("Ln 2, Col 1")


PROGRESS = """\
print("start")
for step in range(30_000):
    print(f"\\r\\x1b[Kstep {step} of many", end="")
print("\\nspin |\\b/\\b-\\r")
"""


def test_progress_is_one_line_and_the_only_gap_is_the_marked_one(person):
    wide = "print('first', flush=True)\nfor n in range(900): print(n, 'x' * 2000)"
    tab = person.open({"progress.py": PROGRESS, "wide.py": wide})
    rows = tab.at("#output .rows > div")
    tab.button("Run").click()
    expect(rows).to_have_text(["start", "step 29999 of many", "spin -"])
    expect(tab.at("#output-cut")).to_be_hidden()

    tab.open_file("wide.py")
    tab.button("Run").click()

    expect(rows.last).to_have_text(f"899 {'x' * 2000}")
    printed = ["first", *(f"{n} {'x' * 2000}" for n in range(900))]
    shown = rows.all_text_contents()
    assert shown == printed[-len(shown) :]
    left_out = sum(len(line) + 1 for line in printed[: -len(shown)])
    note = f"This is the end of the output. {left_out:,} characters were left out."
    expect(tab.at("#output-cut")).to_have_text(note if left_out else "")


@pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
def test_the_javascript_example_is_coloured_tested_mended_and_run(person):
    tab = person.open(workspace=person.call("POST", "", {"example": "javascript"})["id"])
    expect(tab.at("#editor .ace_storage").first).to_have_text("function")
    expect(tab.at("#console-summary")).to_contain_text("1 failed, 1 passed")
    tab.button("room.test.js:7", "#output").first.click()
    expect(tab.at("#position")).to_have_text("Ln 7, Col 3")

    tab.open_file("room.js")
    tab.go_to(4)
    tab.press("Shift+Home")
    tab.type("return width * length;")
    tab.open_file("main.js")
    tab.button("Run").click()

    expect(tab.at("#output")).to_contain_text("needs 12 m² of carpet")
