"""What is typed is what is there, whenever suggestions arrive and whatever they say."""

import json
import random

import pytest
from playwright.sync_api import expect

from tests.playground.page.driver import Wire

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


class Suggester:
    """Takes the model's place. It says nothing until it is told to."""

    def __init__(self, person):
        self.asked = []
        self.shown = 0  # the page rates each suggestion that it has shown
        person.context.route_web_socket("**/ws/v1/", self._connect)

    def _connect(self, socket):
        self.socket = socket
        socket.on_message(self._note)

    def _note(self, text):
        if (frame := json.loads(text))["type"] == "complete":
            self.asked.append(frame["id"])
        self.shown += frame["type"] == "feedback"

    def ask(self, tab):
        count = len(self.asked)
        while len(self.asked) == count:  # it asks only once the page knows that a worker is ready
            tab.press("Alt+\\")
            tab.page.evaluate(NEXT_FRAME)

    def say(self, tab, text):
        self.socket.send(
            json.dumps({"type": "delta", "id": self.asked[-1], "text": text, "tokens": 1})
        )
        tab.page.evaluate(NEXT_FRAME)


def press(tab, key):
    """After Enter, the editor's indentation is selected, so that the line's own replaces it."""
    tab.type(key)
    if key == "\n" and not tab.text.endswith("\n"):
        tab.press("Shift+Home")
        tab.press("Delete")


@pytest.mark.parametrize("path", PROGRAMS)
def test_a_program_typed_among_suggestions_is_exactly_that_program(person, path):
    program, chance, suggester = PROGRAMS[path], random.Random(path), Suggester(person)
    tab = person.open({path: ""})
    tab.go_to(1)
    pieces = []
    for at, key in enumerate(program):
        if not pieces and chance.random() < 0.25:
            suggester.ask(tab)
            right = program[at : at + chance.randint(1, 14)]
            pieces = [right[:5], right[5:] + chance.choice(["", *WRONG])]
        if pieces and chance.random() < 0.5:
            suggester.say(tab, pieces.pop(0))
        press(tab, key)
        assert tab.text == program[: at + 1]

    assert tab.stored(path) == program
    assert suggester.shown


def test_closing_quotes_and_brackets_are_typed_through_a_suggestion(person):
    suggester = Suggester(person)
    tab = person.open({"a.py": ""})
    tab.go_to(1)
    tab.type('print("Hel')
    suggester.ask(tab)
    suggester.say(tab, 'lo", end="")')
    for typed, rest in [("lo", '", end="")'), ('"', ', end="")'), (', end="', '")')]:
        tab.type(typed)
        expect(tab.at(".ace_ghost_text")).to_have_text(rest)

    tab.type(' ")\n')
    tab.type("say(f'Hi {who}')", delay=90)

    assert tab.text == """print("Hello", end=" ")\nsay(f'Hi {who}')"""


def test_tab_indents_as_far_as_a_suggestion_does_before_it_takes_it(person):
    suggester = Suggester(person)
    tab = person.open({"a.py": "if a:\n    b\n"})
    tab.go_to(3)
    suggester.ask(tab)
    suggester.say(tab, "    c()")
    expect(tab.at(".ace_ghost_text")).to_have_text("c()")

    tab.press("Tab")
    assert tab.text == "if a:\n    b\n    "
    tab.press("Tab")
    assert tab.text == "if a:\n    b\n    c()"


def test_an_edit_waits_while_typing_goes_on_and_can_be_accepted_on_a_phone(person):
    Wire(person).says = "".join(f"line_{n} = {n}\n" for n in range(40))
    tab = person.open({"a.py": "a = 1"})
    tab.set_sampling(max_tokens=1)
    tab.page.set_viewport_size({"width": 390, "height": 664})
    tab.go_to(1)
    tab.press("ControlOrMeta+K")
    tab.type("Add more\n")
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


def test_inserted_code_fits_the_lines_around_it(person):
    made = person.open({"a.py": ""}).page.evaluate(
        """async (cases) => {
            const { insertCode } = await import("/static/hotloop/js/editor/insertion.js");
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


def test_a_double_click_sends_once_and_insert_says_when_it_replaces(person):
    wire = Wire(person)
    wire.says, wire.is_holding = "```rust\nc = 3\n```", True
    tab = person.open({"a.py": BODY})
    tab.set_sampling(max_tokens=1)
    tab.press("ControlOrMeta+L")
    tab.type("Change it")
    tab.button("Send").dblclick()
    wire.wait_for(tab, "done")
    assert (len(tab.frames("chat")), tab.frames("cancel")) == (1, [])
    wire.release()
    expect(tab.button("Insert")).to_be_visible()
    expect(tab.at(".snippet .ace_constant")).to_have_text("3")  # once Ace has loaded the language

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
    "class_names = [\n    here,\n]",
]


def test_an_edit_takes_the_function_at_the_cursor_in_each_language(person):
    scopes = person.open({"a.py": ""}).page.evaluate(
        """async (texts) => {
            const { scopeOf } = await import("/static/hotloop/js/editor/scope.js");
            return texts.map((text) => {
                const session = ace.createEditSession(text);
                session.selection.moveTo(text.split("\\n").findIndex((l) => /here/.test(l)), 0);
                return scopeOf(session);
            });
        }""",
        SCOPES,
    )
    assert scopes == [{"first": 1, "last": text.count("\n") - 1} for text in SCOPES]
