"""What the page shows when something is missing, and in a narrow window or the dark."""

import re
import signal
from contextlib import contextmanager

import pytest
import redis
from playwright.sync_api import expect

from inference.limits import MAX_QUEUED
from inference.transport import keys
from playground.data_folder import DataFolder
from tests.playground.projects import BROKEN, run_on
from tests.playground.stack import NO_LANDLOCK, running_stack, wait_for


@contextmanager
def paused(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def test_each_thing_that_is_missing_has_its_face(arriving, tmp_path):
    with running_stack(tmp_path, wrapper=NO_LANDLOCK) as stack, arriving(stack) as person:
        assert "runs are off, and the rest works. The sandbox needs Landlock" in stack.output
        with stack.client() as client:
            error = client.ask(run_on(BROKEN))[-1]
            assert (error["code"], "needs Landlock" in error["message"]) == ("sandbox_off", True)
            client.assert_works_and_is_quiet()

        tab = person.open({"a.py": "a = 1"})
        status = tab.at("#status")
        expect(tab.at("#banner")).to_contain_text(re.compile("Sandbox off.*Landlock"))
        for name in ("Run", "Run tests", "Run agent"):
            expect(tab.button(name)).to_be_disabled()
        tab.set_sampling(max_tokens=2)

        with paused(stack.process):  # so that nothing restarts until we have looked
            stack.child("inference.worker").terminate()
            expect(status).to_have_text("Worker down")
            tab.ask("Hello")
            expect(tab.at("#queue")).to_have_text("Next")
        wait_for(lambda: stack.get("/health").json()["status"] == "loading", "the next worker")
        with paused(stack.child("inference.worker")):
            expect(status).to_have_text("Model loading")
        expect(tab.at(".answer .note")).to_contain_text("token")

        with paused(stack.process):
            stack.child("playground.commands.web").kill()
            expect(status).to_have_text("Reconnecting")
            tab.go_to(1)
            tab.type("0")
            tab.ask("Anyone?")
            expect(tab.at(".answer .problem").last).to_contain_text("connection was lost")
        expect(status).to_have_text("Sandbox off")
        assert tab.stored("a.py") == "a = 10"


@pytest.fixture
def server(web_only):
    with redis.Redis.from_url(DataFolder(web_only.data).redis_url) as server:
        yield server
        server.delete(*keys.QUEUES)


def test_the_place_in_the_queue_is_shown_and_a_full_one_says_so(arriving, web_only, server):
    with arriving(web_only) as person:
        # With no worker the queue stands still, and the page must not blame that on the worker.
        person.context.route("**/health", lambda route: route.fulfill(json={"status": "ok"}))
        tab = person.open({"a.py": ""})
        server.zadd(keys.URGENT, dict.fromkeys(range(3), 0))
        tab.ask("Hello")
        expect(tab.at("#queue")).to_have_text("3 ahead")
        tab.press("Escape")
        expect(tab.at(".answer .note")).to_contain_text("Stopped.")

        server.zadd(keys.OTHERS, dict.fromkeys(range(MAX_QUEUED), 0))
        tab.ask("Hello")
        expect(tab.at("#status")).to_have_text("Queue full")
        expect(tab.at("#queue")).to_have_text("Full")
        expect(tab.at(".answer .problem")).to_contain_text("requests are waiting already")


def test_the_theme_follows_the_system_until_one_is_chosen(person):
    tab = person.open({"a.py": ""})

    def background():
        return tab.page.evaluate("getComputedStyle(editor).backgroundColor")

    light = background()
    tab.page.emulate_media(color_scheme="dark")
    assert background() != light
    tab.button("Light theme").click()
    tab.reload()
    assert background() == light


def test_a_narrow_window_shows_one_pane_and_the_speed(person):
    tab = person.open({"a.py": "a = 1", "b.py": "b = 2"})
    tab.page.set_viewport_size({"width": 360, "height": 700})
    for name, part in {"Agent": "#run-agent", "Chat": "#send", "Files": "#tree"}.items():
        tab.button(name, "nav").click()
        for shown in (part, "#rate", "#queue", "#model", "#sampling-button"):
            expect(tab.at(shown)).to_be_in_viewport(ratio=0.99)
        expect(tab.at("#editor")).to_be_hidden()
        assert tab.page.evaluate("document.documentElement.scrollWidth") == 360

    tab.open_file("b.py")
    expect(tab.at("#editor")).to_contain_text("b = 2")
    expect(tab.at("#editor")).to_be_in_viewport(ratio=0.99)


def test_every_control_has_a_name_for_screen_readers(person):
    tab = person.open({"pkg/a.py": "a = 1", "b.py": ""})
    tools = person.context.new_cdp_session(tab.page)
    controls = {"button", "link", "textbox", "checkbox", "combobox", "spinbutton", "tab", "dialog"}
    seen = set()
    for opener in ["#edit", "#chat-tab", "#sampling-button", "#input-button", "#switch"]:
        tab.at(opener).click()
        for node in tools.send("Accessibility.getFullAXTree")["nodes"]:
            if not node["ignored"] and (role := node["role"]["value"]) in controls:
                seen.add(role)
                assert node["name"]["value"].strip(), node
    assert seen >= controls - {"combobox"}
