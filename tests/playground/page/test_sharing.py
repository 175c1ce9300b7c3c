"""Two tabs and the agent in one file: no line is lost unless its owner chose that."""

import itertools
import os
import random
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.playground.stack import wait_for

LINES = "one = 1\ntwo = 2\nthree = 3\n"


@pytest.fixture(scope="module")
def stack(web_only):
    return web_only


@pytest.fixture
def finish_run(agent):
    return agent.finish


@pytest.fixture(scope="module")
def page(arriving, stack):
    """For the tests that only call the page's modules."""
    with arriving(stack) as person:
        yield person.open({"a.py": ""}).page


def start_run(tab):
    tab.button("Run agent").dblclick()
    expect(tab.at(".doing")).to_be_visible()


def append(tab, line, text):
    tab.go_to(line)
    tab.type(text)


def test_a_merge_differs_by_the_choice_only_at_lines_that_both_changed(page):
    wrong = page.evaluate(
        """async () => {
            const { merge } = await importModule("diff/hunks.js");
            let seed = 1;
            const pick = (n) => (seed = (seed * 48271) % 2147483647) % n;
            const base = ["def f(a):", "  total = 0", "  for x in a:", "    y = x", "  return y"];
            // Each side adds to some lines, and puts new ones below some that the other doesn't.
            const edits = (side) => base.map((line, at) => ({
                line: pick(2) ? `${line} # ${side}` : line,
                below: at % 2 === (side === "mine" ? 0 : 1) && pick(2) ? [`${at}${side}`] : [],
            }));
            const text = (rows) => rows.flatMap(({ line, below }) => [line, ...below]).join("\\n");
            const cases = Array.from({ length: 500 }, () => [edits("mine"), edits("theirs")]);
            return cases.filter(([mine, theirs]) => {
                const merged = merge(base.join("\\n"), text(mine), text(theirs));
                const preferring = (first, second) => text(base.map((line, at) => ({
                    line: first[at].line === line ? second[at].line : first[at].line,
                    below: [...first[at].below, ...second[at].below],
                })));
                return merged.textFor("mine") !== preferring(mine, theirs)
                    || merged.textFor("theirs") !== preferring(theirs, mine);
            });
        }"""
    )
    assert wrong == []


def test_no_order_of_edits_undos_choices_and_lost_answers_loses_a_word(page):
    script = Path(__file__).with_name("interleavings.js").read_text()
    assert page.evaluate(script, list(range(200))) == []


def test_undo_takes_back_only_this_tabs_typing_and_the_cursor_stays_in_it(person):
    mine, other = person.open({"a.py": "one = 1\ntwo = 2"}), person.open()
    mine.page.evaluate(  # with no timer between the two, as on a busy machine
        """() => [1, 2].forEach((line) => {
            const editor = ace.edit("editor");
            editor.focus();
            editor.gotoLine(line, Infinity);
            editor.onTextInput("0");
        })"""
    )
    other.expect_text("one = 10\ntwo = 20")
    append(other, 1, "#")
    append(other, 2, "\nlast")
    mine.expect_text("one = 10#\ntwo = 20\nlast")
    mine.type("7")

    for key, text in [
        ("Z", "one = 10#\ntwo = 20\nlast"),
        ("Z", "one = 10#\ntwo = 2\nlast"),
        ("Z", "one = 1#\ntwo = 2\nlast"),
        ("Z", "one = 1#\ntwo = 2\nlast"),
        ("Shift+Z", "one = 10#\ntwo = 2\nlast"),
        ("Shift+Z", "one = 10#\ntwo = 20\nlast"),
        ("Shift+Z", "one = 10#\ntwo = 207\nlast"),
    ]:
        mine.press(f"ControlOrMeta+{key}")
        assert mine.text == text


def test_a_draft_is_left_to_its_tab_and_named_as_a_closed_tabs_afterwards(person):
    first = person.open({"a.py": LINES})
    first.page.route("**/workspaces/**", lambda route: route.abort())
    append(first, 1, "7")
    append(first, 2, "7")
    expect(first.at("#saving")).to_have_text("Kept in this browser")
    second = person.open()
    assert second.text == LINES
    append(second, 2, "0")
    append(second, 3, "0")
    second.expect_saved()

    first.page.close()

    expect(second.at("#file-problem")).to_contain_text("A closed tab left unsaved changes")
    assert second.text == "one = 17\ntwo = 27\nthree = 30\n"
    second.reload()
    expect(second.at("#file-problem button")).to_have_text(
        ["Compare", "Keep the closed tab's", "Keep the saved lines", "Keep both"]
    )
    second.button("Keep the saved lines").click()
    assert second.stored("a.py") == "one = 17\ntwo = 20\nthree = 30\n"


@pytest.fixture
def timed_person(arriving, stack):
    with arriving(stack, own=True) as person:
        person.context.clock.install()
        yield person


def test_a_save_that_gets_no_answer_is_tried_again(timed_person):
    person = timed_person
    tab = person.open({"a.py": LINES})
    unanswered = []

    def hold(route):
        unanswered.append(route)

    tab.page.route("**/workspaces/*/files/*", hold)
    with tab.page.expect_request("**/workspaces/*/files/*"):
        append(tab, 1, "0")

    tab.page.clock.fast_forward(9000)

    expect(tab.at("#file-problem")).to_contain_text("no answer, so the page is trying again")
    expect(tab.at("#saving")).to_have_text("Kept in this browser")
    for route in unanswered:
        route.abort()
    tab.page.unroute_all()
    assert tab.stored("a.py") == LINES.replace("1", "10")
    expect(tab.at("#file-problem")).to_be_hidden()


def test_a_collision_with_the_agent_is_decided_alone_and_for_every_tab(person, finish_run):
    tab = person.open({"a.py": LINES, "wait.py": "import time\nprint('up')\ntime.sleep(999)"})
    start_run(tab)
    append(tab, 1, "7")
    append(tab, 2, "7")
    added = "x = 1\n" * 40
    finish_run({"a.py": f"one = 1\ntwo = 20\nthree = 30\n{added}"})
    other = person.open()
    other.page.set_viewport_size({"width": 390, "height": 664})
    other.button("Agent", "nav").click()
    expect(other.button("Accept")).to_be_in_viewport(ratio=0.99)  # however long the change is
    tab.open_file("wait.py")
    tab.button("Run").click()
    expect(tab.at("#output")).to_have_text("up")

    tab.button("Accept").click()
    expect(tab.at("dialog[open] :is(del, ins)")).to_have_text(["two = 20", "two = 27"])
    tab.button("Take the agent's").click()

    expect(tab.at("#toasts")).to_contain_text("wait.py is still running")
    for one in (tab, other):
        one.expect_text(f"one = 17\ntwo = 20\nthree = 30\n{added}")
        expect(one.at(".decision span")).to_have_text("Accepted")
    expect(tab.at("#console-summary")).to_have_text("Running wait.py…")
    assert (len(tab.frames("run")), tab.frames("cancel")) == (1, [])
    [run] = person.call("GET", f"{tab.workspace}/runs")["runs"]
    rejection = {"path": "a.py", "decision": "rejected"}
    answer = person.call("PATCH", f"{tab.workspace}/runs/{run['id']}", rejection)
    assert answer == {"decisions": {"a.py": "accepted"}}


# More seeds find more, at some 10 seconds each.
SEEDS = range(int(os.environ.get("HOTLOOP_TEST_SEEDS", "1")))
WORD = re.compile(r"w\d+w")
SHARED = "the line that all write in"
FILE = f"def first():\n    pass\n\n{SHARED}\n\nlast = 1\n"
TAB_CHOICES = {"Keep mine": "del", "Take theirs": "ins", "Keep both": None}
AGENT_CHOICES = {"Keep mine": "del", "Take the agent's": "ins", "Keep both": None}
# Each of these happens in one task of the page, so nothing arrives in the middle of it.
EDIT = """([kind, place, word, shared]) => {
    const editor = ace.edit("editor");
    const before = editor.getValue();
    const lines = before.split("\\n");
    const row = kind === "share" ? lines.findIndex((line) => line.includes(shared))
        : Math.floor(place * lines.length);
    editor.gotoLine(row + 1, Infinity);
    editor.session.markUndoGroup();
    if (kind === "append" || kind === "share") editor.insert(` ${word}`);
    else if (kind === "add") editor.insert(`\\n${word}`);
    else if (kind !== "removeline" || !lines[row].includes(shared)) editor.execCommand(kind);
    return [before, editor.getValue()];
}"""
STEP = """(shouldAsk) => {
    const label = (name) => [...document.querySelectorAll("#file-problem button")]
        .find((button) => button.textContent === name);
    if (!document.querySelector("dialog:not([id])")) label("Compare")?.click();
    // Ctrl+S and coming into view do at once what the page's timers would do later.
    if (!label("Compare") && saving.textContent !== "Saved")
        dispatchEvent(new KeyboardEvent("keydown", { key: "s", ctrlKey: true, metaKey: true }));
    if (shouldAsk) document.dispatchEvent(new Event("visibilitychange"));
    const dialog = document.querySelector("dialog[open]");
    const texts = (rows) => [...dialog.querySelectorAll(rows)].map((row) => row.textContent);
    const hasDrafts = Object.keys(localStorage).some((key) => key.includes(".draft."));
    return {
        question: dialog && { buttons: texts("button"), del: texts("del"), ins: texts("ins") },
        text: saving.textContent === "Saved" && !hasDrafts && ace.edit("editor").getValue(),
    };
}"""
ANSWER = """(at) => document.querySelectorAll("dialog[open] .actions button")[at].click()"""


def words(*texts):
    return set(WORD.findall(" ".join(texts)))


class Session:
    """Every edit adds a word of its own. A word may only go by an act that was about it."""

    def __init__(self, person, seed):
        self.person = person
        self.chance = random.Random(seed)
        self.numbers = itertools.count()
        self.written, self.given_up = set(), set()
        self.own = {}  # by tab, the words that its undo may take back
        self.links = {}  # by tab, how its connection is
        self.unchosen = {"tab": list(TAB_CHOICES), "agent": list(AGENT_CHOICES)}
        self.workspace = person.workspace({"a.py": FILE})
        self.tabs = [self.open(), self.open()]

    def open(self):
        tab = self.person.open(workspace=self.workspace)
        tab.page.set_viewport_size({"width": 860, "height": 420})  # less to draw
        self.own[tab], self.links[tab] = set(), "up"
        tab.page.route("**/workspaces/*/files/*", lambda route: self.carry(tab, route))
        return tab

    def carry(self, tab, route):
        link, is_save = self.links[tab], route.request.method == "PUT"
        if link == "up" or (link != "down" and not is_save):
            route.continue_()
            return
        if link == "loses answers":
            route.fetch()
        route.abort()

    def word(self):
        return f"w{next(self.numbers)}w"

    def edit(self, tab, kind):
        word = self.word()
        before, after = tab.page.evaluate(EDIT, [kind, self.chance.random(), word, SHARED])
        gone = words(before) - words(after)
        if kind in ("undo", "redo"):
            assert gone <= self.own[tab] | self.given_up, (kind, before, after)
        self.given_up |= gone
        self.written |= words(after) & {word}
        self.own[tab] |= words(after) - words(before)

    def edit_at_random(self, count):
        kinds = ["append", "append", "add", "add", "removeline", "undo", "undo", "redo"]
        for _ in range(count):
            tab = self.chance.choice(self.tabs)
            self.edit(tab, self.chance.choice(kinds))
            if self.chance.random() < 0.4:
                tab.press("ControlOrMeta+S")

    def answer(self, tab, question):
        rival = "agent" if "Take the agent's" in question["buttons"] else "tab"
        choices = AGENT_CHOICES if rival == "agent" else TAB_CHOICES
        unchosen = self.unchosen[rival]
        choice = unchosen.pop() if unchosen else self.chance.choice(list(choices))
        shown = {side: words(*question[side]) for side in ("del", "ins")}
        if dropped := choices[choice]:
            self.given_up |= shown[dropped] - shown["ins" if dropped == "del" else "del"]
        self.own[tab] |= shown["del"] | shown["ins"]
        tab.page.evaluate(ANSWER, 1 + list(choices).index(choice))  # Cancel comes first

    def settle(self, until=lambda: True):
        """Connects both tabs, answers their questions, and returns the text that all agree on."""
        self.links = dict.fromkeys(self.links, "up")

        looks = itertools.count()

        def agreed():
            is_due, texts, should_ask = until(), [], next(looks) % 8 == 0
            for tab in self.tabs:
                state = tab.page.evaluate(STEP, should_ask)
                texts.append(state["text"])
                if state["question"]:
                    self.answer(tab, state["question"])
            is_same = is_due and texts[0] and texts[0] == texts[1]
            return is_same and texts[0] == self.person.read(self.workspace, "a.py") and texts[0]

        text = wait_for(agreed, "the tabs to agree")
        assert self.written - self.given_up - words(text) == set(), text
        return text

    def drift_apart(self, leaving):
        """Both tabs edit while one can't save, and it may then be reloaded or closed."""
        self.chance.shuffle(self.tabs)
        cut_off = self.tabs[0]
        self.links[cut_off] = self.chance.choice(["down", "loses answers"])
        self.edit_at_random(8)
        for tab in self.tabs:
            self.edit(tab, "share")
        self.links[cut_off] = "loses saves"
        if leaving == "reload":
            cut_off.reload()
        elif leaving == "close":
            cut_off.page.goto("about:blank")  # which, unlike closing, waits for the page to end
            self.tabs[0] = self.open()

    def accept_the_agents(self, tab, base, finish_run):
        lines, added = base.split("\n"), [self.word() for _ in range(3)]
        lines[next(at for at, line in enumerate(lines) if SHARED in line)] += f" {added[0]}"
        lines[self.chance.randrange(len(lines))] += f" {added[1]}"
        lines.insert(self.chance.randrange(len(lines)), added[2])
        expect(tab.at(".doing")).to_be_visible()
        finish_run({"a.py": "\n".join(lines)})
        tab.at(".change header .primary").dispatch_event("click")
        self.written.update(added)
        self.own[tab].update(added)
        self.settle(until=tab.at(".turn:last-child header .accepted").is_visible)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_line_is_lost_unless_its_owner_chose_that(person, finish_run, seed):
    person.route_web_socket("**/execute", lambda socket: None)  # the tests are not run
    session = Session(person, seed)
    for leaving in itertools.cycle(["reload", "close", None]):
        base = session.settle()
        session.tabs[1].button("Run agent").dispatch_event("click")
        expect(session.tabs[1].at(".doing")).to_be_visible()
        session.drift_apart(leaving)
        session.settle()
        session.accept_the_agents(session.tabs[session.chance.randrange(2)], base, finish_run)
        session.edit_at_random(6)
        if not any(session.unchosen.values()):
            break
    assert words(session.settle())
