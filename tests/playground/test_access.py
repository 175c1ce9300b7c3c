"""Only this machine's own user gets in, over HTTP and the websocket alike."""

import dataclasses
import http.client
import uuid
from contextlib import closing, suppress
from pathlib import Path

import pytest
from channels.testing import HttpCommunicator, WebsocketCommunicator
from websockets.exceptions import InvalidStatus

from playground.accounts.access import non_local_reason
from playground.accounts.visitors import identify
from playground.asgi import application
from playground.config import Config
from playground.errors import SetupError
from playground.limits import BODY_BYTES
from tests.playground.stack import MODEL, PATIENCE, wait_for

LOCAL = {"host": "localhost:8000"}
STRANGER = "192.0.2.7"  # only ever a value in a scope: nothing connects to it


@pytest.mark.parametrize(
    ("peer", "headers"),
    [
        ("127.0.0.1", LOCAL),
        ("127.0.0.1", {"host": "127.0.0.1"}),
        ("127.0.0.1", {"host": "LocalHost:9000", "origin": "http://localhost:9000"}),
        ("::1", {"host": "[::1]:8000", "origin": "http://[::1]:8000"}),
        ("::ffff:127.0.0.1", LOCAL),
    ],
)
def test_who_gets_in(peer, headers):
    assert non_local_reason(peer, headers, None) is None


@pytest.mark.parametrize(
    ("peer", "headers", "cause"),
    [
        (STRANGER, LOCAL, "only the machine"),
        (f"::ffff:{STRANGER}", LOCAL, "only the machine"),
        (None, LOCAL, "only the machine"),
        ("127.0.0.1", {}, "Host"),
        ("127.0.0.1", {"host": "localhost.example.com"}, "Host"),
        ("127.0.0.1", {"host": "127.0.0.1.example.com:8000"}, "Host"),
        ("127.0.0.1", {"host": "example.com@localhost"}, "Host"),
        ("127.0.0.1", {**LOCAL, "origin": "null"}, "Origin"),
        ("127.0.0.1", {**LOCAL, "origin": "http://localhost:3000"}, "Origin"),
        ("127.0.0.1", {**LOCAL, "origin": "http://localhost:8000.example.com"}, "Origin"),
        ("127.0.0.1", {**LOCAL, "forwarded": "for=127.0.0.1"}, "proxy"),
        ("127.0.0.1", {**LOCAL, "x-forwarded-proto": "https"}, "proxy"),
    ],
)
def test_who_does_not(peer, headers, cause):
    assert cause in non_local_reason(peer, headers, None)


@pytest.mark.parametrize(
    ("header", "cause"),
    [({"Origin": "http://example.com"}, "Origin"), ({"X-Forwarded-For": "127.0.0.1"}, "proxy")],
)
def test_the_server_says_why_it_refuses(stack, header, cause):
    for path, status in (("/", 403), ("/workspaces/", 403), ("/v1/models", 401)):
        page = stack.get(path, header)
        assert (page.status, cause in page.text) == (status, True)
    with stack.client(additional_headers=header) as client:
        [error] = client.ask({"type": "complete", "prefix": "import"})
        assert (error["code"], cause in error["message"]) == ("unauthorized", True)


@pytest.mark.parametrize(("headers", "is_kept"), [({}, True), ({"Via": "a proxy"}, False)])
def test_a_large_body_is_stored_only_for_someone_who_may_send_one(stack, headers, is_kept):
    server, size = (
        stack.child("playground.commands.web"),
        8 * BODY_BYTES,
    )  # far more than TCP buffers

    def spooled():
        with suppress(FileNotFoundError):  # one was closed meanwhile
            files = Path(f"/proc/{server.pid}/fd").iterdir()
            return {"bytes": sum(f.stat().st_size for f in files if f.stat().st_nlink == 0)}
        return None

    with closing(http.client.HTTPConnection(stack.address, timeout=PATIENCE)) as connection:
        connection.request("POST", "/infill", headers=headers | {"Content-Length": size + 1})
        connection.send(bytes(size))
        wait_for(
            lambda: (held := spooled()) and (held["bytes"] > BODY_BYTES) == is_kept, "the body"
        )
        connection.send(b" ")
        assert connection.getresponse().status == (413 if is_kept else 401)


def test_a_wrong_socket_path_names_the_right_one(stack):
    with pytest.raises(InvalidStatus) as refused, stack.client("/ws/v2/"):
        pass
    assert "/ws/v1/" in refused.value.response.reason_phrase


def test_health_is_open_but_describes_the_machine_only_to_its_user(stack):
    rebound = {"Host": "example.com"}
    assert stack.get("/", rebound).status == 403
    assert stack.get("/health", rebound).json() == {"status": "ok"}
    [worker] = stack.get("/health").json()["workers"]
    assert (worker["state"], worker["model"]) == ("ready", MODEL)


async def admits(peer):
    """Whether a route and the socket let this peer in, asked of the application itself."""
    headers = [(b"host", b"localhost")]
    page = HttpCommunicator(application, "GET", "/ws/v1/schema.json", headers=headers)
    socket = WebsocketCommunicator(application, "/ws/v1/", headers)
    page.scope["client"] = socket.scope["client"] = (peer, 50000)
    status = (await page.get_response(PATIENCE))["status"]
    await page.wait(PATIENCE)
    await socket.connect(PATIENCE)
    await socket.send_json_to({"type": "complete", "id": 1, "prefix": "", "top_p": 2})
    connected = (await socket.receive_json_from(PATIENCE))["code"] != "unauthorized"
    await socket.disconnect(timeout=PATIENCE)
    return status, connected


@pytest.mark.django_db(transaction=True)  # Channels checks any connection that a test left open
async def test_another_machine_is_refused_though_it_claims_localhost():
    assert await admits("127.0.0.1") == (200, True)
    assert await admits(STRANGER) == (403, False)


@pytest.mark.django_db(transaction=True)  # Channels checks any connection that a test left open
async def test_with_a_public_url_even_loopback_is_refused(settings):
    settings.HOTLOOP = dataclasses.replace(settings.HOTLOOP, public_origin="https://example.com")
    assert await admits("127.0.0.1") == (403, False)


@pytest.mark.parametrize(
    ("guests", "headers", "owner"),
    [
        (False, {}, None),
        (True, {}, "guest"),
        (True, {"authorization": "Bearer anything"}, "guest"),
        (True, {"cookie": f"hotloop_guest={'0' * 64}", "origin": "https://example.com"}, "guest-"),
        (True, {"origin": "http://example.com"}, None),
        (True, {"origin": "https://example.org"}, None),
    ],
)
async def test_guests_get_in_only_when_they_are_on_and_never_as_local(
    settings, guests, headers, owner
):
    changes = {"public_origin": "https://example.com", "guests": guests}
    settings.HOTLOOP = dataclasses.replace(settings.HOTLOOP, **changes)
    visitor = await identify("127.0.0.1", {"host": "example.com", **headers})
    assert (visitor.owner and visitor.owner[:6], visitor.local) == (owner, False)


@pytest.mark.parametrize(
    ("url", "origin"),
    [
        ("HTTPS://Example.com:443/", "https://example.com"),
        ("http://[::1]:8000", "http://[::1]:8000"),
    ],
)
def test_a_public_url_is_spelt_as_a_browser_would(monkeypatch, url, origin):
    monkeypatch.setenv("HOTLOOP_PUBLIC_URL", url)
    assert Config.from_environment().public_origin == origin


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HOTLOOP_PUBLIC_URL", "example.com"),
        ("HOTLOOP_PUBLIC_URL", "https://example.com/hotloop"),
        ("HOTLOOP_GUESTS", "maybe"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(SetupError, match=name):
        Config.from_environment()


def visit(stack, cookie=None):
    return stack.get("/", cookie and {"Cookie": cookie}).headers["Set-Cookie"]


def test_a_visitor_keeps_one_identity_that_scripts_cannot_read(stack):
    given = visit(stack)
    cookie = given.split(";")[0]
    assert "HttpOnly" in given
    assert visit(stack, cookie).startswith(cookie)
    assert not visit(stack).startswith(cookie)
    assert "weak" not in visit(stack, "hotloop_guest=weak")


def test_a_cached_prompt_is_reused_only_by_its_owner(stack):
    frame = {"type": "complete", "prefix": f"{uuid.uuid4()} = ", "max_tokens": 1}

    def finds_it_cached(headers):
        with stack.client(additional_headers=headers) as client:
            stats = client.ask(frame)[-1]["stats"]
        return stats["cached_tokens"] > stats["prompt_tokens"] / 2

    ada, bob = ({"Cookie": visit(stack).split(";")[0]} for _ in range(2))
    visitors = [ada, ada, bob, {}, {}]
    assert [finds_it_cached(headers) for headers in visitors] == [False, True, False, False, True]
