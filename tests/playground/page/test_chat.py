"""Chat, and the speed panel that it moves."""

import re

from playwright.sync_api import expect

from tests.playground.page.driver import RATE, Wire
from tests.playground.stack import MODEL


def test_a_reply_streams_with_a_live_figure_and_stops_with_the_workers(person):
    tab = person.open({"a.py": ""})
    tab.set_sampling(temperature=5, top_p=7, top_k=0, seed=1)  # so hot that it babbles on
    expect(tab.at("#sampling-summary")).to_have_text("T 5, k 0, seed 1")
    tab.ask("Write a long story.")
    expect(tab.at("#speed[data-state=live] #rate")).to_have_text(RATE)

    tab.press("Escape")

    expect(tab.at(".answer .note")).to_contain_text("Stopped.")
    expect(tab.at("#speed[data-state=measured] #rate")).to_have_text(RATE)
    assert tab.at(".answer .note").text_content().endswith(tab.at("#rate").text_content())
    for name, pattern in {
        "first-token": r"[\d.]+ m?s",
        "per-pass": r"\d+\.\d",
        "bandwidth": r"\d+%",
        "engine": r"torch, \w+",
        "device": r".*CPU",
        "model": MODEL.partition("/")[2],
    }.items():
        expect(tab.at(f"#{name}")).to_have_text(re.compile(f"^{pattern}$"))
    assert tab.at("#curve-line").get_attribute("d").count("L") >= 1


def test_code_about_a_selection_is_copied_inserted_and_still_there_after_a_reload(person):
    person.context.grant_permissions(["clipboard-read", "clipboard-write"])
    tab = person.open({"a.py": "secret = 1\ndef add(a, b):\n    return a + b\n"})
    tab.set_sampling(temperature=0, max_tokens=60)
    tab.go_to(2, down_to=3)
    tab.ask("Write a Python function that subtracts two numbers.")
    expect(tab.at(".answer .note")).to_contain_text("tokens")
    [message] = tab.frames("chat")[0]["messages"]
    assert "lines 2–3" in message["content"]
    assert "secret" not in message["content"]

    tab.reload()
    snippet = tab.at(".snippet").first
    expect(tab.at(".answer .note")).to_contain_text("tokens")
    code = "\n".join(snippet.locator(".code .rows > div").all_text_contents())
    tab.press("ControlOrMeta+L")
    snippet.get_by_role("button", name="Copy").click()
    expect(snippet).to_contain_text("Copied")
    assert tab.page.evaluate("navigator.clipboard.readText()") == code
    tab.go_to(4)
    snippet.get_by_role("button", name="Insert").click()
    assert "def " in code
    assert tab.text.endswith(f"a + b\n{code}")


def test_reasoning_is_folded_above_the_reply_and_is_not_sent_back(person):
    wire = Wire(person)
    wire.thinks, wire.says = "Is <b>x</b> odd?", "Yes."
    tab = person.open({"a.py": "x = 1\n"})
    tab.set_sampling(max_tokens=1)
    tab.ask("Is it odd?")
    expect(tab.at(".answer .note")).to_contain_text("token")
    expect(tab.at(".markdown")).to_have_text("Yes.")
    expect(tab.at(".reasoning p")).to_be_hidden()
    tab.at(".reasoning summary").click()
    expect(tab.at(".reasoning p")).to_have_text(wire.thinks, use_inner_text=True)

    wire.thinks = ""
    tab.ask("Sure?")
    expect(tab.at(".answer .note").last).to_contain_text("token")
    expect(tab.at(".reasoning").last).to_be_hidden()
    assert tab.frames("chat")[1]["messages"][1] == {"role": "assistant", "content": "Yes."}


def test_it_says_what_the_model_did_not_see(person):
    wire = Wire(person)
    wire.says = "Yes."

    def shrink(route):  # a full context would take this model minutes to read
        health = route.fetch().json()
        health["workers"][0]["context"] = 100
        route.fulfill(json=health)

    person.context.route("**/health", shrink)
    tab = person.open({"a.py": "".join(f"line_{n} = {n}\n" for n in range(1, 5001))})
    tab.set_sampling(max_tokens=1)
    tab.go_to(2500)
    tab.ask("Is this right?")
    expect(tab.at(".answer .note")).to_contain_text("token")

    first, last = re.search(
        r"only lines (\S+)–(\S+) of a.py", tab.at(".left-out").inner_text()
    ).groups()
    sent = re.findall(r"line_(\d+)", tab.frames("chat")[0]["messages"][0]["content"])
    assert "2500" in sent
    assert [sent[0], sent[-1]] == [first.replace(",", ""), last.replace(",", "")]
    tab.go_to(1)
    tab.ask("And this?")
    expect(tab.at(".left-out").last).to_contain_text("didn't see 1 earlier question")
    person.context.unroute_all(behavior="ignoreErrors")


def test_two_tabs_chats_are_both_kept_until_a_new_one_begins(person):
    tabs = [person.open({"a.py": ""}), person.open()]
    for tab, question in zip(tabs, ["One?", "Two?"], strict=True):
        tab.set_sampling(max_tokens=1)
        tab.ask(question)
        expect(tab.at(".answer .note")).to_contain_text("token")

    tab.reload()
    expect(tab.at(".question p")).to_have_text(["One?", "Two?"])
    tab.press("ControlOrMeta+L")
    tab.button("New chat").click()
    tab.reload()
    expect(tab.at(".question")).to_have_count(0)


def test_an_error_is_shown_and_the_question_comes_back(person):
    tab = person.open({"a.py": ""})
    question = "too long " * 10_000 + "?"
    tab.ask(question)

    expect(tab.at(".answer .problem")).to_contain_text("the model holds")
    expect(tab.page.get_by_label("Message")).to_have_value(question)
