"""Run and Run tests."""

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
