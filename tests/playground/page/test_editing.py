"""Ghost text and inline edits, from the real model."""

import re

from playwright.sync_api import expect

from tests.playground.page.driver import RATE, Wire

COUNTING = "numbers = [1, 2, 3, 4, 5, 6, 7"
FUNCTION = "def double(x):\n    return x * 2"
FILE = f"# first\n{FUNCTION}\n# last"
INSTRUCTION = "Rename double to triple, and multiply by 3.\n"


def ghost(tab):
    return tab.at(".ace_ghost_text")


def start_counting(person):
    tab = person.open({"a.py": COUNTING}, suggestions=True)
    tab.set_sampling(max_tokens=10)
    tab.go_to(1)
    tab.type(",")
    return tab


def test_a_suggestion_is_typed_through_taken_by_the_word_and_then_whole(person):
    tab = start_counting(person)
    expect(tab.at("#rate-source")).to_contain_text("Suggestion ·")
    expect(ghost(tab)).to_contain_text("8, 9,")
    whole = ghost(tab).text_content()

    tab.type(" 8,")
    expect(ghost(tab)).to_have_text(whole[3:])
    tab.press("ControlOrMeta+ArrowRight")
    assert tab.text == f"{COUNTING}, 8, 9"
    tab.press("Tab")

    assert tab.text == f"{COUNTING},{whole}"
    expect(ghost(tab)).to_have_count(0)
    [asked] = tab.frames("complete")
    assert asked["max_tokens"] == 10
    assert tab.frames("feedback") == [{"type": "feedback", "id": asked["id"], "accepted": True}]
    tab.press("ControlOrMeta+Z")
    assert tab.text == f"{COUNTING}, 8, 9"


def test_escape_drops_a_suggestion_and_then_leaves_the_editor(person):
    tab = start_counting(person)
    expect(ghost(tab)).to_contain_text("8")

    tab.press("Escape")

    expect(ghost(tab)).to_have_count(0)
    assert tab.text == f"{COUNTING},"
    assert [frame["accepted"] for frame in tab.frames("feedback")] == [False]
    expect(tab.page.get_by_label("Code editor")).to_be_focused()
    tab.press("Escape")
    tab.press("Tab")
    expect(tab.page.get_by_label("Suggestions")).to_be_focused()


def test_a_suggestion_that_comes_late_is_shown_only_if_it_still_fits(person):
    wire = Wire(person)
    wire.is_holding = True
    tab = start_counting(person)
    wire.wait_for(tab, "done")
    tab.type(" 8")
    wire.release()
    expect(ghost(tab)).to_have_text(re.compile("^, 9"))

    for spoil in (lambda: tab.type("!"), lambda: tab.press("ArrowLeft")):
        tab.press("Escape")
        tab.go_to(1)
        tab.page.get_by_label("Suggestions").evaluate("(box) => { box.checked = false; }")
        tab.press("Alt+\\")
        wire.wait_for(tab, "done")
        assert any(frame.get("text") for frame in wire.held)
        spoil()
        wire.release()
        tab.page.evaluate("new Promise((done) => setTimeout(() => requestAnimationFrame(done)))")
        assert tab.at("#ghost-keys").is_hidden()
        expect(ghost(tab)).to_have_count(0)


def test_a_suggestion_of_several_lines_brings_its_own_brackets(person):
    Wire(person).says = "nt(a,\n      b)"
    tab = person.open({"a.py": "pr\n# end"}, suggestions=True)
    tab.set_sampling(max_tokens=1)
    tab.go_to(1)
    tab.type("i")
    expect(ghost(tab)).to_have_text(["nt(a,", "b)"])

    tab.type("nt(")
    tab.press("Tab")

    assert tab.text == "print(a,\n      b)\n# end"


def ask_for_an_edit(person):
    tab = person.open({"a.py": FILE})
    tab.go_to(2, down_to=3)
    tab.press("ControlOrMeta+K")
    tab.type(INSTRUCTION)
    return tab


def test_an_edit_streams_as_a_diff_and_one_undo_takes_it_back(person):
    wire = Wire(person)
    wire.is_holding = True
    tab = ask_for_an_edit(person)
    wire.wait_for(tab, "done")
    written = "".join(frame.get("text", "") for frame in wire.held)
    ending = wire.held.pop()
    wire.release()
    expect(tab.at(".edit-card[data-state=writing] ins").first).to_be_visible()
    wire.held.append(ending)
    wire.release()
    expect(tab.button("Accept")).to_be_visible()
    expect(tab.at("#rate")).to_have_text(RATE)
    assert tab.text == FILE

    tab.go_to(1)
    tab.type("\n# typed meanwhile")
    before = tab.text
    tab.press("ControlOrMeta+Enter")

    assert tab.text == before.replace(FUNCTION, written) != before
    tab.press("ControlOrMeta+Z")
    assert tab.text == before


def test_an_edit_is_rejected_or_refused_without_touching_the_file(person):
    tab = ask_for_an_edit(person)
    expect(tab.button("Accept")).to_be_visible()
    tab.press("Escape")
    expect(tab.at(".edit-card")).to_have_count(0)
    assert tab.text == FILE

    tab.go_to(3)  # with no selection, it takes the function
    tab.press("ControlOrMeta+K")
    tab.type(INSTRUCTION)
    expect(tab.button("Accept")).to_be_visible()
    assert tab.frames("edit")[-1]["text"] == FUNCTION
    for line in (2, 3):
        tab.go_to(line)
        tab.type("  # mine")
    mine = tab.text
    tab.button("Accept").click()

    expect(tab.at(".edit-note")).to_contain_text("You have changed the same lines")
    assert tab.text == mine
