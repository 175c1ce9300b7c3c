"""Accounts in a real browser: on this machine, and on a public address behind a proxy."""

import re
import socket

import pytest
from playwright.sync_api import expect

from tests.playground.accounts.people import NEW_PASSWORD, PASSWORD
from tests.playground.accounts.proxy import https_proxy
from tests.playground.stack import PATIENCE, hotloop, running_stack

ASK = """(frame) => new Promise((resolve) => {
  const socket = new WebSocket(`${location.origin.replace("http", "ws")}/ws/v1/`);
  socket.onopen = () => socket.send(JSON.stringify(frame));
  socket.onmessage = ({ data }) => resolve(JSON.parse(data).code);
})"""
FOLLOW = {"type": "follow", "id": 1, "run": "none"}


@pytest.fixture(scope="module")
def public(tmp_path_factory):
    folder = tmp_path_factory.mktemp("public")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"https://localhost:{listener.getsockname()[1]}"
        with (
            running_stack(folder, "--only=web", HOTLOOP_PUBLIC_URL=origin) as stack,
            https_proxy(listener, stack.address, folder),
        ):
            stack.origin = origin
            yield stack
    assert "Traceback" not in stack.output, stack.output


@pytest.fixture
def new_browser(browser, public):
    def start():
        contexts.append(browser.new_context(base_url=public.origin, ignore_https_errors=True))
        contexts[-1].set_default_timeout(PATIENCE * 1000)
        return contexts[-1].new_page()

    contexts = []
    yield start
    for context in contexts:
        context.close()


def send(page, button, **fields):
    for name, value in fields.items():
        page.fill(f"[name={name}]", value)
    with page.expect_navigation():
        page.get_by_role("button", name=button, exact=True).click()


def test_from_the_printed_link_to_a_teammates_key(public, new_browser):
    owner, friend = new_browser(), new_browser()
    owner.goto(re.search(r"Dashboard: (\S+)", public.output)[1])
    owner.get_by_role("link", name="Keys and invitations").click()
    send(owner, "Invite", note="<b>Bob</b>")
    expect(owner.locator("#invitations .listed b")).to_have_text("<b>Bob</b>")
    link = owner.input_value("#secret")
    assert owner.reload().request.method == "GET"
    expect(owner.locator("#invitations .listed")).to_have_count(1)

    friend.goto("/")
    assert friend.url == f"{public.origin}/login"
    assert friend.evaluate(ASK, FOLLOW) == "unauthorized"
    friend.goto(link)
    send(friend, "Join", username="bob", password1=PASSWORD, password2=PASSWORD)
    expect(friend.locator(".ace_content").first).to_be_visible()
    assert friend.evaluate(ASK, FOLLOW) == "no_such_run"
    assert {cookie["secure"] for cookie in friend.context.cookies()} == {True}
    assert public.query("SELECT owner FROM workspaces_workspace") == [{"owner": "user-bob"}]

    account = friend.context.new_page()
    account.goto("/account")
    send(account, "Create a key", name="laptop")
    key = {"Authorization": f"Bearer {account.input_value('#secret')}"}
    assert len(public.get("/workspaces/", key).json()["workspaces"]) == 1
    assert public.get("/metrics", key).status == 403
    send(account, "Revoke laptop")
    assert public.get("/v1/models", key).status == 401

    with friend.expect_websocket():  # a new password ends the session that the tab's socket has
        send(account, "Save the password", old_password=PASSWORD, **NEW_PASSWORD)
    expect(friend.locator("#status")).to_have_text("Worker down")

    send(account, "Sign out")
    expect(friend.locator("#banner-title")).to_have_text("Signed out")
    friend.locator("#editor").click()
    friend.keyboard.type("# typed while out")
    expect(friend.locator("#saving")).to_have_text("Not saved")
    send(account, "Sign in", username="bob", password="wrong")
    expect(account.get_by_role("alert")).to_contain_text("correct username and password")
    assert account.reload().request.method == "GET"
    send(account, "Sign in", username="bob", password=NEW_PASSWORD["new_password1"])
    assert account.url.partition("?")[0] == f"{public.origin}/"
    expect(friend.locator("#status")).to_have_text("Worker down")
    expect(friend.locator("#saving")).to_have_text("Saved")
    stored = b"".join(row["content"] for row in public.query("SELECT content FROM workspaces_file"))
    assert stored.count(b"# typed while out") == 1


def test_plain_http_is_sent_on_to_https_and_browsers_are_told_to_stay_there(public):
    plain = public.get("/login", {"X-Forwarded-Proto": "http"})
    assert (plain.status, plain.headers["Location"]) == (301, f"{public.origin}/login")
    assert "max-age" in public.get("/login").headers["Strict-Transport-Security"]


def test_djangos_own_check_finds_nothing(public):
    environment = {"HOTLOOP_PUBLIC_URL": public.origin, "HOTLOOP_DATA_DIR": str(public.data)}
    done = hotloop("check", "--deploy", "--fail-level=WARNING", **environment)
    assert done.returncode == 0, done.stderr


def test_a_guests_workspace_follows_them_and_their_open_tab_goes_on(person, stack):
    tab = person.open({"test_a.py": "def test_a():\n    pass\n"})
    link = hotloop("admin", "carol", "--data-dir", stack.data).stdout.strip()
    with tab.page.expect_websocket():  # the tab connects again, as carol
        person.context.new_page().goto(link)
    expect(tab.at("#status")).to_have_text("Ready")
    [workspace] = stack.query("SELECT id FROM workspaces_workspace WHERE owner = 'user-carol'")
    tab.page.get_by_role("button", name="Run agent").first.click()
    expect(tab.page.get_by_text(re.compile("already pass")).first).to_be_visible()
    runs = stack.query("SELECT workspace_id FROM runs_run WHERE owner = 'user-carol'")
    assert runs == [{"workspace_id": workspace["id"]}]

    # Signing out and in again leads to the workspace that was open last, though another is newer.
    last_used = tab.workspace
    tab.page.goto(f"{stack.url}/account")
    send(tab.page, "Sign out")
    as_guest = person.open()
    assert as_guest.workspace != last_used
    as_guest.page.close()
    person.workspace({"newer.py": ""})
    tab.page.goto(hotloop("admin", "carol", "--data-dir", stack.data).stdout.strip())
    tab.page.goto("about:blank")
    assert person.open().workspace == last_used
    assert len(stack.query("SELECT id FROM workspaces_workspace WHERE owner = 'user-carol'")) == 2
