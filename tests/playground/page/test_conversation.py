"""The agent's panel as a conversation, with the real agent and a scripted model."""

import re
import subprocess

import pytest
from playwright.sync_api import expect

from agent import Result, Step, Writing
from tests.playground.page.scripted_agent import HANG

RATES = "LOW = 1\n\n\ndef rate(n):\n    return n\n\n\nHIGH = 2\n"
MOST_TABS = 60


@pytest.fixture(scope="module")
def stack(web_only):
    return web_only


@pytest.fixture
def person(arriving, stack):
    """One whose page doesn't run the tests after each decision."""
    with arriving(stack, 860, 560) as arrived:  # less to draw
        arrived.route_web_socket("**/execute", lambda socket: None)
        yield arrived


def replace(path, old, new):
    return "replace", {"path": path, "old": old, "new": new}


def say(tab, words):
    tab.press("ControlOrMeta+I")
    tab.press("ControlOrMeta+A")
    tab.type(f"{words}\n")
    expect(tab.at("#task")).to_have_value("")


def with_mouse(tab, control):
    control.click()


def with_keys(tab, control):
    """Walks to the control with Tab or Shift+Tab, and presses Enter."""
    expect(control).to_be_enabled()
    for _ in range(MOST_TABS):
        position = control.evaluate("(to) => document.activeElement.compareDocumentPosition(to)")
        if not position:
            return tab.press("Enter")
        tab.press("Tab" if position & 4 else "Shift+Tab")  # 4 is "follows"
    raise AssertionError("The keyboard does not reach it")


@pytest.mark.parametrize("use", [with_mouse, with_keys])
def test_ask_follow_up_take_a_hunk_go_back_reload_and_export(person, agent, tmp_path, use):
    tab = person.open({"rates.py": RATES})
    turns = tab.at(".turn")
    say(tab, "Raise both rates")
    agent.play(replace("rates.py", "LOW = 1", "LOW = 10"), replace("rates.py", "= 2", "= 20"))
    expect(tab.at("#waiting")).to_contain_text("2 changes to review")
    expect(tab.at(".result h3")).to_have_text("Only reviewed")
    expect(tab.at(".result h3")).to_be_in_viewport()  # though the change is longer than the pane

    use(tab, tab.button("Review"))
    expect(tab.button("Reject line 1 of rates.py")).to_be_visible()
    expect(tab.button("Accept line 1 of rates.py")).to_be_focused()
    use(tab, tab.button("Accept line 1 of rates.py"))
    expect(tab.button("Accept line 8 of rates.py")).to_be_focused()
    use(tab, tab.button("Reject line 8 of rates.py"))
    expect(tab.at("#waiting")).to_be_hidden()
    first = RATES.replace("LOW = 1", "LOW = 10")
    tab.expect_text(first)

    say(tab, "Now double the rate")
    told = agent.play(replace("rates.py", "return n", "return 2 * n"))
    assert "Earlier, the user said: Raise both rates" in told
    assert "The user rejected writing `HIGH = 20` in rates.py." in told
    assert "LOW = 10\n" in told
    assert "+HIGH = 20" not in told
    use(tab, tab.button("Accept"))
    tab.expect_text(first.replace("return n", "return 2 * n"))
    expect(turns.last.locator(".turn-line")).to_contain_text("Accepted")
    tab.press("ControlOrMeta+E")
    tab.press("ControlOrMeta+End")
    tab.type("# mine\n")

    tab.press("ControlOrMeta+I")
    use(tab, turns.last.get_by_role("button", name="Go back"))
    use(tab, tab.button("Go back", "dialog[open]"))
    expect(tab.at("#task")).to_have_value("Now double the rate")
    expect(tab.at("#task")).to_be_focused()
    tab.expect_text(f"{first}# mine\n")

    tab.reload()
    expect(tab.at(".turn-line span")).to_have_text(["Partly accepted", "Taken back"])
    expect(tab.at(".hunk .decision span")).to_have_text(["Accepted", "Rejected"])
    say(tab, "What is HIGH?")
    assert "double" not in agent.play(("answer", {"text": "Two."}), intent={"kind": "question"})
    expect(turns.last.locator(".markdown")).to_have_text("Two.")

    tab.press("ControlOrMeta+Shift+E")
    use(tab, tab.button("Import or export"))
    with tab.page.expect_download() as download:
        use(tab, tab.at("#export-patch"))
    (tmp_path / "rates.py").write_text(RATES)
    subprocess.run(["git", "apply", download.value.path()], cwd=tmp_path, check=True)
    assert (tmp_path / "rates.py").read_text() == f"{first}# mine\n"


def test_new_moved_and_deleted_files_are_taken_and_taken_back_to_the_byte(person, agent):
    files = {"a.py": b"A = 1\r\n", "old.py": "# coding: latin-1\r\nB = 'é'\r\n".encode("latin-1")}
    tab = person.open(files)
    say(tab, "Tidy up")
    agent.play(
        ("move", {"path": "a.py", "to": "b.py"}),
        ("delete", {"path": "old.py"}),
        replace("new.py", "", "C = 3\n"),
    )
    expect(tab.at(".change .kind")).to_have_text(["moved from a.py", "new", "deleted"])
    expect(tab.at(".totals")).to_contain_text("3 tries, none thrown away")
    other = person.open()
    tab.button("Accept all").click()
    expect(other.at(".decision span")).to_have_text(["Accepted"] * 3)
    assert person.exported(tab.workspace) == {"b.py": b"A = 1\r\n", "new.py": b"C = 3\n"}

    person.write(tab.workspace, "new.py", "C = 30\n")
    tab.button("Go back").click()
    tab.button("Go back", "dialog[open]").click()
    tab.button("Keep it").click()

    expect(other.at(".turn-line")).to_contain_text("Taken back")
    assert person.exported(tab.workspace) == files | {"new.py": b"C = 30\n"}


def test_typing_on_the_agents_line_goes_only_by_choice(person, agent):
    tab = person.open({"rates.py": RATES})
    tab.button("Run agent").click()
    agent.finish({"rates.py": RATES.replace("1", "10")})
    tab.button("Accept").click()
    expect(tab.at(".decision span")).to_have_text("Accepted")
    tab.go_to(1)
    tab.type("7")

    tab.button("Undo").click()
    expect(tab.at("dialog[open] :is(del, ins)")).to_have_text(["LOW = 1", "LOW = 107"])
    tab.button("Keep mine").click()
    expect(tab.at(".decision span")).to_have_text("Rejected")
    assert tab.stored("rates.py") == RATES.replace("1", "107")

    tab.button("Go back").click()
    tab.page.get_by_label("Discard my own edits too").check()
    tab.button("Go back", "dialog[open]").click()
    tab.expect_text(RATES)


def test_a_message_in_mid_turn_steers_and_a_new_conversation_forgets(person, agent):
    tab = person.open({"rates.py": RATES, "pkg/tax.py": "TAX = 1\n"})
    tab.press("ControlOrMeta+I")
    tab.type("Raise @ta")
    expect(tab.at("#mentions [role=option]")).to_have_text(["tax.pypkg/"])
    tab.type("\n\n")
    agent.begin(("read", {"path": "rates.py"}), HANG)
    expect(tab.at(".entry", has_text="Read rates.py")).to_contain_text("100 tokens/s")

    say(tab, "To 5")
    assert "TAX = 1" in agent.wait()
    told = agent.play(replace("pkg/tax.py", "1", "5"))

    assert told.endswith("The user says: Raise @pkg/tax.py\n\nTo 5")
    expect(tab.at(".task")).to_have_text(["Raise @pkg/tax.py", "To 5"])
    expect(tab.at(".result h3")).to_have_text(["Stopped", "Only reviewed"])

    tab.button("New conversation").click()
    say(tab, "Hello")
    assert "Earlier" not in agent.play(intent={"kind": "question"})
    expect(tab.at(".task")).to_have_text(["Hello"])
    tab.page.get_by_label("Conversations").select_option(label="Raise @pkg/tax.py · 2 turns")
    tab.reload()
    expect(tab.at("#waiting")).to_contain_text("1 change to review")

    tab.at("#task").fill("x" * 20_001)
    tab.button("Run agent").click()
    expect(tab.at(".toast.problem")).to_contain_text("the limit is 20,000")
    expect(tab.at(".turn")).to_have_count(2)


def test_a_failing_test_and_a_traceback_go_to_the_agent(arriving, stack, agent):
    with arriving(stack, 860, 560) as person:
        tab = person.open({"a.py": "1 / 0\n", "test_b.py": "def test_b():\n    assert 0\n"})
        tab.at("#task").fill("A draft")
        for turns, control in enumerate(("Run", "Run tests"), 1):
            tab.button(control).click()
            tab.button("Fix this").click()
            agent.replay([], Result("failed", "No."))
            expect(tab.at(".result")).to_have_count(turns)
        program, test = (frame["task"] for frame in tab.frames("run"))
        assert re.search(r'(?s)^Running a\.py.*"a\.py", line 1.*ZeroDivisionError', program)
        assert test == "Make the failing test test_b.py::test_b pass."
        expect(tab.at("#task")).to_have_value("A draft")


def diff(value):
    return f"--- a/a.py\n+++ b/a.py\n@@ -1,1 +1,1 @@\n-a = 1\n+a = {value}\n"


def tried(attempt, value, *, ok):
    return [
        Writing(attempt, "a.py", f"a = {value}\n", 5),
        Step("edit", "Wrote a.py.", attempt=attempt, diff=diff(value), tokens=5, seconds=1),
        Step("test", "Ran the tests.", ok=ok, attempt=attempt, seconds=2),
    ]


def test_a_turn_says_how_far_to_trust_it_and_what_was_thrown_away(person, agent):
    health = {"status": "ok", "outside_model": {"name": "big", "host": "models.example"}}
    person.context.route("**/health", lambda route: route.fulfill(json=health))
    events = [*tried(1, 3, ok=False), *tried(2, 2, ok=True)]
    change = {"diff": diff(2), "changes": {"a.py": "a = 2\n"}, "attempts": 4}
    results = {
        "Answered": Result("answered", "It sets `a`."),
        "The tests pass": Result("passed", "", **change),
        "Only reviewed": Result("passed", "", evidence="review", **change),
        "Partly tested": Result("passed", "", evidence="own_test", **change),
        "Tested, with a doubt": Result("unverified", "", evidence="tests", **change),
        "Not finished": Result("incomplete", "A part is not done.", diff(2), attempts=2),
        "Solved": Result("passed", "", evidence="tests", **change),
    }
    workspace = person.workspace({"a.py": "a = 1\n"})
    agent.converse(workspace, [("", events, result) for result in results.values()])

    tab = person.open(workspace=workspace)

    expect(tab.at("#outside-model")).to_contain_text("Code leaves this machine")
    expect(tab.at(".turn-line b")).to_have_text(list(results))
    unfinished, solved = tab.at(".turn").nth(5), tab.at(".turn").last
    expect(unfinished.locator(".totals")).to_contain_text("2 tries, 2 thrown away")
    expect(unfinished.get_by_role("button", name="Accept")).to_have_count(0)
    expect(solved.locator(".totals")).to_contain_text("4 tries, 3 thrown away (2 written ahead")
    expect(solved.locator(".clock li:visible")).to_have_text(["Writing 2.0 s", "Testing 4.0 s"])
    expect(solved.locator(".thrown summary b")).to_have_text(["Try 1"])
    expect(tab.at(".result")).to_have_count(3)
    tab.at(".turn-line").first.click()
    expect(tab.at(".markdown")).to_have_text("It sets a.")
