"""What is typed is what is there, whenever suggestions arrive and whatever they say."""

import json
import random

import pytest
from playwright.sync_api import expect

from agent import Result
from playground.runs import frames
from tests.playground.stack import wait_for

PROGRAMS = {
    "a.py": r'''def greet(who, *, names={"a": [1, (2,)]}):
    """Don't shout :("""
    say(f'Hi {who}')
    print("Hello", f"{names['a']!r:>{9}}", '\'', "\\")
    return re.sub(r"[(\"']", '', who)  # in [0, 1)
total = sum(
    x[0] for x in ("", """""")
)''',
    "a.js": r"""const tags = (xs) => xs.map((x) => `<b>${x["n"]}</b>`);
/**
 * It's {odd
 */
for (const { a, b = [] } of list) {
  if (/[("']\//.test(a)) console.log('it\'s', "{");
}""",
    "a.rs": r"""fn f<'a>(x: &'a str, y: &[u8]) -> Vec<&'a str> {
    let open = ['(', '"', '\''];
    'outer: loop { println!("{x:?} {}", r#"a"b"#); }
}""",
}
WRONG = ['")', "')\n    pass", '"""', "}]);", " ('", "\n}\n"]
NEXT_FRAME = "new Promise((done) => requestAnimationFrame(done))"
PHONE = {"width": 390, "height": 664}  # a small window also costs little to draw


class ScriptedModel:
    """Takes the model's place. It says nothing until it is told to."""

    def __init__(self, person):
        self.asked, self.cancelled = [], []
        self.shown = 0  # the page rates each suggestion that it has shown
        person.route_web_socket("**/ws/v1/", self._connect)

    def _connect(self, socket):
        self.socket = socket
        socket.on_message(self._note)

    def _note(self, text):
        frame = json.loads(text)
        self.shown += frame["type"] == "feedback"
        if frame["type"] == "cancel":
            self.cancelled.append(frame["id"])
        if frame["type"] in ("complete", "edit", "chat"):
            self.asked.append(frame["id"])

    def after(self, tab, action):
        """Does something that asks the model, and waits for that request."""
        count = len(self.asked)
        action()
        wait_for(lambda: tab.page.evaluate("0") or self.asked[count:], "a request")

    def say(self, tab, text, *, is_all=False):
        replies = [{"type": "delta", "text": text, "tokens": 1}]
        for reply in [*replies, frames.ending(Result("passed", ""))] if is_all else replies:
            self.socket.send(json.dumps(reply | {"id": self.asked[-1]}))
        tab.page.evaluate(NEXT_FRAME)


@pytest.fixture(scope="module")
def opened(arriving, stack):
    with arriving(stack) as person:
        model = ScriptedModel(person)
        tab = person.open(dict.fromkeys(PROGRAMS, ""))
        tab.page.set_viewport_size(PHONE)
        expect(tab.at("#status")).to_have_text("Ready")
        yield tab, model


@pytest.fixture
def tab(opened):
    return opened[0]


@pytest.fixture
def model(opened):
    return opened[1]


def start(tab, text, path="a.py"):
    """Opens a file with this text, and with the cursor at its end."""
    tab.button("Files", "nav").click()
    tab.open_file(path)
    tab.page.evaluate("(text) => { ace.edit('editor').setValue(text, 1); }", text)


def ask_for_a_suggestion(tab, model):
    model.after(tab, lambda: tab.press("Alt+\\"))


def press(tab, key):
    """After Enter, the editor's indentation is deleted, so that the line's own takes its place."""
    tab.type(key)
    if key == "\n" and not tab.text.endswith("\n"):
        tab.press("Shift+Home")
        tab.press("Delete")


@pytest.mark.parametrize("path", PROGRAMS)
def test_a_program_typed_among_suggestions_is_exactly_that_program(tab, model, path):
    program, chance = PROGRAMS[path], random.Random(path)
    start(tab, "", path)
    pieces, model.shown = [], 0
    for at, key in enumerate(program):
        if not pieces and chance.random() < (0.3 if key in "\"'`()[]{}" else 0.05):
            ask_for_a_suggestion(tab, model)
            right = program[at : at + chance.randint(1, 14)]
            pieces = [right[:5], right[5:] + chance.choice(["", *WRONG])]
        if pieces and chance.random() < 0.5:
            model.say(tab, pieces.pop(0))
        press(tab, key)

    assert tab.text == tab.stored(path) == program
    assert model.shown


def test_closing_quotes_and_brackets_are_typed_through_a_suggestion(tab, model):
    start(tab, "")
    tab.type('print("Hel')
    ask_for_a_suggestion(tab, model)
    model.say(tab, 'lo", end="")')
    for typed, rest in [("lo", '", end="")'), ('"', ', end="")'), (', end="', '")')]:
        tab.type(typed)
        expect(tab.at(".ace_ghost_text")).to_have_text(rest)

    tab.type(' ")\n')
    tab.type("say(f'Hi {who}')", delay=90)

    assert tab.text == """print("Hello", end=" ")\nsay(f'Hi {who}')"""


def test_tab_indents_as_far_as_a_suggestion_does_before_it_takes_it(tab, model):
    start(tab, "if a:\n    b\n")
    ask_for_a_suggestion(tab, model)
    model.say(tab, "    c()")
    expect(tab.at(".ace_ghost_text")).to_have_text("c()")

    tab.press("Tab")
    assert tab.text == "if a:\n    b\n    "
    tab.press("Tab")
    assert tab.text == "if a:\n    b\n    c()"


def test_an_edit_waits_while_typing_goes_on_and_can_be_accepted_on_a_phone(tab, model):
    start(tab, "a = 1")
    tab.press("ControlOrMeta+K")
    model.after(tab, lambda: tab.type("Add more\n"))
    model.say(tab, "".join(f"line_{n} = {n}\n" for n in range(40)), is_all=True)
    expect(tab.button("Accept")).to_be_in_viewport(ratio=0.99)

    tab.type(" and more")

    assert tab.text == "a = 1"
    expect(tab.page.get_by_label("Change to make")).to_have_value("Add more and more")
    tab.press("ControlOrMeta+Enter")
    assert tab.text.startswith("line_0 = 0\n")


BODY = "def f():\n    a = 1\n\n    b = 2\n"
CODE = "if x:\n    y()"
# The text, the selection as two rows and columns, the code, and the text that results.
INSERTIONS = [
    (BODY, (1, 0, 1, 0), CODE, "def f():\n    if x:\n        y()\n    a = 1\n\n    b = 2\n"),
    (BODY, (0, 0, 0, 0), "import os", f"import os\n{BODY}"),
    (BODY, (1, 6, 1, 6), "  c = 3", "def f():\n    a = 1\n    c = 3\n\n    b = 2\n"),
    (BODY, (0, 8, 0, 8), "c = 3", "def f():\n    c = 3\n    a = 1\n\n    b = 2\n"),
    (BODY, (2, 0, 2, 0), "c = 3", "def f():\n    a = 1\n    c = 3\n    b = 2\n"),
    (BODY, (4, 0, 4, 0), CODE, BODY + CODE),
    (BODY, (4, 0, 4, 0), "    return b", f"{BODY}    return b"),
    (BODY, (1, 0, 2, 0), CODE, "def f():\n    if x:\n        y()\n\n    b = 2\n"),
    (BODY, (1, 4, 3, 9), "pass", "def f():\n    pass\n"),
    (BODY, (1, 8, 1, 9), "g(\n    1\n)", "def f():\n    a = g(\n        1\n    )\n\n    b = 2\n"),
    ("if a:\n\tb\n\tc\n", (1, 0, 1, 0), CODE, "if a:\n\tif x:\n\t\ty()\n\tb\n\tc\n"),
]


def test_inserted_code_fits_the_lines_around_it(tab):
    made = tab.page.evaluate(
        """async (cases) => {
            const { insertCode } = await importModule("editor/insertion.js");
            return cases.map(([text, range, code]) => {
                const session = ace.createEditSession(text, "ace/mode/python");
                session.setUseWorker(false);
                ace.require("ace/ext/whitespace").detectIndentation(session);
                session.selection.setRange(new ace.Range(...range));
                insertCode(session, code);
                const made = session.getValue();
                session.getUndoManager().undo(session);
                return [made, session.getValue()];
            });
        }""",
        [[text, list(place), code] for text, place, code, _ in INSERTIONS],
    )
    assert made == [[result, text] for text, _, _, result in INSERTIONS]


def test_a_rush_of_lines_ends_up_coloured_as_one_text(tab):
    lines = ['"""', *["if"] * 150, '"""', "if"]
    tab.page.evaluate(
        """async (lines) => {
            const { Highlighter } = await importModule("editor/highlight.js");
            const highlighter = new Highlighter("python");
            window.rows = lines.map((line) =>
                highlighter.fill(document.createElement("p"), line, true));
            await new Promise((resolve) => requestAnimationFrame(function look() {
                rows.at(-1).firstElementChild ? resolve() : requestAnimationFrame(look);
            }));
        }""",
        lines,
    )
    shown = tab.page.evaluate("rows.map((row) => [row.textContent, row.firstChild.className])")
    assert shown == [*([line, "ace_string"] for line in lines[:-1]), ["if", "ace_keyword"]]


def test_drafts_come_back_whole_also_as_the_first_release_stored_them(tab):
    drafts = [
        {"id": 1, "base": "a🚀a", "sent": "a🚁a", "text": "a🚀aa"},
        {"id": 2, "base": "a", "sent": None, "text": ""},
        {"id": 3, "base": "a", "sent": "ab", "text": "abc"},
    ]
    found = tab.page.evaluate(
        """async (drafts) => {
            const { Drafts } = await importModule("workspace/drafts.js");
            for (const draft of drafts.slice(0, -1)) new Drafts("open").keep(draft);
            for (const key of Object.keys(localStorage).filter((key) => key.includes(".open."))) {
                localStorage[`${key.replace(".open.", ".closed.")}x`] = localStorage[key];
            }
            localStorage["hotloop.closed.draft.3.x"] = JSON.stringify(drafts.at(-1));
            const found = [];
            await new Drafts("closed").recover(({ id, base, sent, text }) =>
                found.push({ id, base, sent, text }));
            return found.sort((a, b) => a.id - b.id);
        }""",
        drafts,
    )
    assert found == drafts


def test_a_double_click_sends_once_and_insert_says_when_it_replaces(tab, model):
    start(tab, BODY)
    tab.press("ControlOrMeta+L")
    tab.type("Change it")
    model.after(tab, tab.button("Send").dblclick)
    model.say(tab, "```ruby\nc = 3\n```", is_all=True)
    expect(tab.button("Insert")).to_be_visible()
    expect(tab.at(".snippet .ace_constant")).to_have_text("3")  # once Ace has loaded the language

    assert model.asked[-1] not in model.cancelled
    expect(tab.at(".question")).to_have_count(1)

    tab.go_to(2, down_to=2)
    tab.button("Insert over selection").click()

    assert tab.text == BODY.replace("a = 1", "c = 3")
    expect(tab.at("#toasts")).to_contain_text("Replaced the selection (1 line)")


# In each text the cursor is on the line with "here", and an edit takes all but the outer lines.
SCOPES = [
    "x = 1\ndef f(\n    a,\n):\n    if a:\n        here()\ny = 2",
    "f();\nexport async function g(a) {\n  if (a) {\n    here();\n  }\n}\ng();",
    "f();\nconst g = async (a) => {\n  for (;;) {\n  } // here\n};\ng();",
    "class A {\n  static g(a) {\n    while (a) {\n      here();\n    }\n  }\n}",
    "impl A {\n    pub fn g<'a>(\n        a: &'a str,\n    ) -> u8 {\n        here()\n    }\n}",
    "import os\nfunc (a A) G() error {\n\treturn here\n}\nvar b int",
    "x = 1\ndef f(func):\n    func(here)\n    return 1\ny = 2",
    "class_names = [\n    here,\n]",
]


def test_an_edit_takes_the_function_at_the_cursor_in_each_language(tab):
    scopes = tab.page.evaluate(
        """async (texts) => {
            const { scopeOf } = await importModule("editor/scope.js");
            return texts.map((text) => {
                const session = ace.createEditSession(text);
                session.selection.moveTo(text.split("\\n").findIndex((l) => /here/.test(l)), 0);
                return scopeOf(session);
            });
        }""",
        SCOPES,
    )
    assert scopes == [{"first": 1, "last": text.count("\n") - 1} for text in SCOPES]
