"""The playground in a real browser, against the real stack."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from tests.playground.stack import ENDLESS, MODEL, PATIENCE, running_stack

RATE = re.compile(r"^[\d,.]+ tokens/s$")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

expect.set_options(timeout=PATIENCE * 1000)


def launch_chromium(playwright):
    """The system's Chromium or Chrome, else Playwright's own, downloaded once."""
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), playwright.chromium.executable_path)
    if not Path(program).exists():
        install = [sys.executable, "-m", "playwright", "install", "chromium", "--no-shell"]
        subprocess.run(install, capture_output=True, timeout=PATIENCE, check=True)
    return playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture(scope="module")  # no wider: Playwright's event loop would block the async tests
def browser():
    with sync_playwright() as playwright:
        try:
            chromium = launch_chromium(playwright)
        except (Error, subprocess.SubprocessError) as error:
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(f"No Chromium runs here, so install one: {str(error).splitlines()[0]}")
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser, stack):
    """Fails its test on a script error, a policy violation or a request to another host."""
    complaints = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", complaints.append)
        page.on("console", lambda line: line.type == "error" and complaints.append(line.text))
        page.on("request", lambda r: r.url.startswith(stack.url) or complaints.append(r.url))
        page.goto(stack.url)
        expect(page.locator("#status")).to_have_text("Ready")
        yield page
    assert complaints == []


def file_text(page):
    return page.evaluate("ace.edit('editor').getValue()")


def replace_file(page, text):
    page.keyboard.press("ControlOrMeta+A")
    page.keyboard.insert_text(text)


def test_the_first_click_streams_code_with_a_live_figure(page):
    example = file_text(page)
    expect(page.locator("#model")).to_have_text(MODEL)
    expect(page.locator("#engine")).to_have_text(re.compile("torch|monokernel"))

    page.get_by_role("button", name="Complete at cursor").click()

    expect(page.locator("[data-live=true] #rate")).to_have_text(RATE)
    expect(page.locator("#editor-note")).to_contain_text("tokens at")
    expect(page.locator("#bandwidth")).to_have_text(re.compile(r"^\d+%$"))
    expect(page.locator("#first-token")).to_have_text(re.compile(r"^[\d.]+ m?s$"))
    assert file_text(page).startswith(example)
    assert "return" in file_text(page).removeprefix(example)

    page.keyboard.press("ControlOrMeta+Z")
    assert file_text(page) == example


def test_the_keyboard_starts_and_stops_a_completion_in_the_middle(page):
    replace_file(page, f"# 🚀\n{ENDLESS['prefix']}\n# the end")
    page.keyboard.press("ArrowUp")
    page.keyboard.press("End")
    page.keyboard.press("ControlOrMeta+Enter")
    expect(page.locator("#editor")).to_contain_text("7, 8,")

    page.keyboard.press("Escape")

    expect(page.locator("#editor-note")).to_contain_text("Stopped.")
    expect(page.get_by_role("button", name="Complete at cursor")).to_be_enabled()
    assert file_text(page).startswith(f"# 🚀\n{ENDLESS['prefix']} 8,")
    assert file_text(page).endswith("\n# the end")


def test_typing_stops_a_completion_and_nothing_is_written_after_it(page):
    replace_file(page, ENDLESS["prefix"])
    page.keyboard.press("ControlOrMeta+Enter")
    expect(page.locator("#editor")).to_contain_text("7, 8,")

    page.keyboard.type("!")

    expect(page.locator("#editor-note")).to_contain_text("Stopped.")
    assert file_text(page).endswith("!")


def test_the_file_and_the_theme_survive_a_reload(page):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    replace_file(page, "mine = True")
    page.get_by_role("button", name="Dark theme").click()
    page.reload()

    expect(page.locator("#editor")).to_contain_text("mine = True")
    assert background() != light


def test_a_chat_reply_streams_and_can_be_stopped(page):
    page.get_by_label("Show the model").uncheck()
    page.get_by_label("Message").fill("Write a very long story about <b>a robot</b>.")
    page.keyboard.press("Enter")
    expect(page.locator(".answer .note")).to_have_text("Writing…")

    page.get_by_role("button", name="Stop the reply").click()

    expect(page.locator(".answer .note")).to_contain_text("Stopped.")
    expect(page.locator(".answer p").first).not_to_be_empty()
    expect(page.locator(".question")).to_contain_text("<b>a robot</b>")


def test_markup_in_a_reply_stays_text_however_it_is_split(page):
    reply = "Use <img src=x> or `<b>`, **<i>now</i>**:\n```python\nprint('<script>')\n```\nDone."
    shown = page.evaluate(
        """async (reply) => {
            const { MarkdownView } = await import("/static/hotloop/js/markdown.js");
            const box = document.createElement("div");
            const view = new MarkdownView(box.appendChild(document.createElement("hr")));
            for (const character of reply) view.append(character);
            const texts = (tags) => [...box.querySelectorAll(tags)].map((e) => e.textContent);
            return [texts("p"), texts("pre"), texts("img, b, i, script")];
        }""",
        reply,
    )
    assert shown == [["Use <img src=x> or <b>, <i>now</i>:", "Done."], ["print('<script>')"], []]


def test_an_error_is_shown_and_the_question_comes_back(page):
    question = "too long " * 10_000
    page.get_by_label("Message").fill(question)
    page.get_by_role("button", name="Send").click()

    expect(page.locator(".answer .problem")).to_contain_text("the model holds")
    expect(page.get_by_label("Message")).to_have_value(question)


def test_the_policy_forbids_inline_script(stack):
    policy = stack.get("/").headers["Content-Security-Policy"]
    assert "default-src 'self';" in policy
    assert "unsafe" not in policy


def test_the_page_follows_the_worker_and_the_server_down_and_up(browser, tmp_path):
    with browser.new_context() as context, running_stack(tmp_path) as stack:
        page = context.new_page()
        page.goto(stack.url)
        status = page.locator("#status")
        expect(status).to_have_text("Ready")
        worker, server = stack.child("inference.worker"), stack.child("playground.server")

        stack.process.send_signal(signal.SIGSTOP)  # so that nothing restarts until we have looked
        try:
            worker.terminate()
            expect(status).to_have_text("Worker down")
            page.get_by_role("button", name="Complete at cursor").click()
            expect(page.locator("#editor-note")).to_have_text("Waiting for the model…")
            server.kill()
            expect(status).to_have_text("Reconnecting")
            expect(page.locator("#editor-note")).to_contain_text("connection was lost")
            expect(page.get_by_role("button", name="Complete at cursor")).to_be_disabled()
        finally:
            stack.process.send_signal(signal.SIGCONT)

        expect(status).to_have_text("Ready")
        page.get_by_role("button", name="Complete at cursor").click()
        expect(page.locator("#rate")).to_have_text(RATE)


def test_an_edit_changes_only_the_selected_lines_and_only_when_accepted(page):
    lines = "def double(x):\n    return x * 2"
    text = f"# first\n{lines}\n# last"
    replace_file(page, text)
    page.evaluate("ace.edit('editor').selection.setRange(new ace.Range(1, 4, 3, 0))")
    page.keyboard.press("ControlOrMeta+K")
    page.keyboard.type("Rename double to triple, and multiply by 3.\n")

    accept = page.get_by_role("button", name="Accept")
    expect(accept).to_be_focused()
    expect(page.locator("#per-pass")).to_have_text(re.compile(r"^[\d.]+$"))
    assert page.locator("#edit-preview ins").count() > 0
    assert file_text(page) == text
    preview = page.locator("#edit-preview").text_content()
    accept.click()

    assert file_text(page) == f"# first\n{preview}# last"
    page.keyboard.press("ControlOrMeta+Z")
    assert file_text(page) == text


def test_typing_drops_an_edit_that_was_made_for_the_old_text(page):
    replace_file(page, "def double(x):\n    return x * 2")
    page.get_by_label("Change to make").fill("Rename double to triple, and multiply by 3.")
    page.get_by_role("button", name="Edit", exact=True).click()
    expect(page.get_by_role("button", name="Accept")).to_be_enabled()

    page.evaluate("ace.edit('editor').insert('0')")

    expect(page.locator("#edit-review")).to_be_hidden()
    assert file_text(page) == "def double(x):\n    return x * 20"
