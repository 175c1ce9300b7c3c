"""Markup stays text wherever it comes from, and the policy would stop it if it didn't."""

from playwright.sync_api import expect

from tests.playground.page.driver import Wire

MARKUP = "<img src=x onerror=alert(1)>"
NAME = f"{MARKUP}.py"
TEST = f"def test_it():\n    print('{MARKUP}')\n    assert 0, '{MARKUP}'\n"


def assert_only_text(tab, *places):
    for place in places:
        expect(tab.at(place).first).to_contain_text(MARKUP)
    assert tab.at("img[src=x], body script").count() == 0


def test_names_files_and_output_stay_text(person):
    tab = person.open({NAME: f"# {MARKUP}", "test_it.py": TEST})
    tab.button("Run tests").click()
    assert_only_text(tab, "#tree", "#tabs", "#editor", "#failures", "#output")
    tab.open_file("test_it.py")
    tab.at(".ace_gutter-cell.ace_error").hover()
    assert_only_text(tab, ".ace_tooltip:visible")
    tab.press("ControlOrMeta+P")
    assert_only_text(tab, "#finder-list")
    tab.press("Escape")

    person.call("PATCH", f"{tab.workspace}/", {"name": MARKUP})
    tab.page.get_by_label("Task").press_sequentially("@img")
    assert_only_text(tab, "#mentions")
    for task, place in (("", ".entry"), (f"Mend the test. {MARKUP}", ".turn + .turn .task")):
        tab.page.get_by_label("Task").fill(task)
        tab.button("Run agent").click()
        assert_only_text(tab, place)
        tab.at("#stop-agent").dispatch_event("click")
        expect(tab.at(".turn:last-child .result")).to_be_visible()
    tab.at("#switch").click()
    assert_only_text(tab, "#workspace-name", "#workspace-list")


def test_the_models_words_stay_text_however_they_are_split(person):
    wire = Wire(person)
    wire.says = f"Use {MARKUP} or `<b>`, **<i>now</i>**:\n```html\n<script>🚀\n\n```\n- [a](b:c)"
    tab = person.open({"a.py": "a = 1"})
    tab.set_sampling(max_tokens=1)
    tab.ask(MARKUP)
    expect(tab.at(".answer .note")).to_contain_text("token")
    expect(tab.at(".markdown p")).to_have_text([f"Use {MARKUP} or <b>, <i>now</i>:", "[a](b:c)"])
    expect(tab.at(".snippet .rows > div")).to_have_text(["<script>🚀", ""])
    assert_only_text(tab, ".question")

    wire.says = MARKUP
    tab.go_to(1)
    tab.press("Alt+\\")
    assert_only_text(tab, ".ace_ghost_text")
    tab.press("ControlOrMeta+K")
    tab.type("Change it\n")
    assert_only_text(tab, ".edit-card ins")


def test_the_policy_stops_inline_script(person):
    tab = person.open({"a.py": ""})
    has_run = tab.page.evaluate(
        """() => {
            const script = document.createElement("script");
            script.textContent = "window.hasRun = true";
            document.body.append(script);
            return Boolean(window.hasRun);
        }"""
    )
    assert not has_run
    tab.page.wait_for_timeout(0)
    assert "Content Security Policy" in person.complaints.pop()


def test_anothers_address_shows_nothing_of_theirs(person, arriving, stack):
    secret = person.workspace({"secret.py": "secret = 1"})
    with arriving(stack) as other:
        other.workspace({"own.py": "own = 1"})
        tab = other.open(workspace=secret)
        expect(tab.at(".toast.problem")).to_contain_text("no workspace at that address")
        assert tab.text == "own = 1"
