"""API keys, from `hotloop key` to each front. A forwarding header makes a client a stranger."""

import re
import time

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from hotloop import Client, HotloopError
from playground import limits
from tests.playground.api.conversations import anthropic_sdk
from tests.playground.api.ways import post, said
from tests.playground.stack import PATIENCE, hotloop, wait_for

AFAR = {"X-Forwarded-For": "127.0.0.1"}
COMPLETE = {"type": "complete", "prefix": "x ="}
UNKNOWN = "hl_" + "0" * 48


def bearing(key, **headers):
    return {**AFAR, "Authorization": f"Bearer {key}", **headers}


def closing_code(client):
    with pytest.raises(ConnectionClosed) as closed:  # noqa: PT012
        while True:
            client.socket.recv(PATIENCE)
    return closed.value.rcvd.code


@pytest.fixture(scope="module")
def key(steered):
    return steered.key("create", "laptop")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/completions", {"prompt": "x ="}),
        ("/infill", {"input_prefix": "x ="}),
        ("/v1/responses", {"input": "Hello"}),
        ("/v1/messages", {"messages": said("Hello")}),
        ("/v1/messages/count_tokens", {"messages": said("Hello")}),
    ],
)
def test_a_route_needs_a_valid_key_and_takes_it_from_any_origin(steered, model, key, path, body):
    model.says("")
    foreign = bearing(key, Origin="https://example.com")
    statuses = [post(steered, path, body, h)[0] for h in (AFAR, bearing(UNKNOWN), foreign)]
    assert statuses == [401, 401, 200]
    assert post(steered, path, body, {"Authorization": f"Bearer {UNKNOWN}"})[0] == 200


def test_anthropics_clients_may_show_a_key_in_either_header(steered, key):
    import anthropic

    asked = {"model": "any", "messages": said("Hello")}
    shown = [AFAR | {"x-api-key": key}, bearing(UNKNOWN) | {"x-api-key": key}]
    shown += [bearing(key) | {"x-api-key": UNKNOWN}, AFAR | {"x-api-key": UNKNOWN}]
    statuses = [post(steered, "/v1/messages/count_tokens", asked, one)[0] for one in shown]
    assert statuses == [200, 200, 200, 401]
    with anthropic_sdk(steered, key, default_headers=AFAR) as sdk:
        assert sdk.messages.count_tokens(**asked).input_tokens > 0
        with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
            sdk.with_options(api_key=UNKNOWN).messages.count_tokens(**asked)


def test_a_socket_takes_its_key_from_a_header_or_a_first_frame(steered, model, key):
    with steered.client(additional_headers=bearing(key)) as client:
        client.assert_works_and_is_quiet()
    with steered.client(origin="https://example.com") as client:
        client.send({"type": "auth", "key": key})
        client.assert_works_and_is_quiet()
        assert "first frame" in client.ask({"type": "auth", "key": key})[0]["message"]
    with steered.client() as client:  # on this machine, an unknown key is ignored
        client.send({"type": "auth", "key": UNKNOWN})
        client.assert_works_and_is_quiet()


@pytest.mark.parametrize("frame", [COMPLETE, {"type": "auth", "key": UNKNOWN}, {}])
def test_a_stranger_has_one_frame(steered, model, key, frame):
    model.says("")
    with steered.client(additional_headers=AFAR) as client:
        client.send(frame, id=1)
        assert client.next(1)["code"] == ("unauthorized" if frame else "invalid_request")
        assert closing_code(client) == 4401
    assert model.jobs == []


def test_an_unknown_key_fails_the_handshake(steered):
    with pytest.raises(InvalidStatus) as refused, steered.client(additional_headers=bearing("x")):
        pass
    assert "unknown, or was revoked" in refused.value.response.reason_phrase


def test_revoking_a_key_closes_its_sockets_and_no_others(steered, model, key):
    doomed = steered.key("create", "doomed", "--staff")
    model.says("", then="waits")
    with (
        steered.client(additional_headers=bearing(doomed)) as by_header,
        steered.client(additional_headers=AFAR) as by_frame,
        steered.client(additional_headers=bearing(key)) as other,
        Client(steered.url, doomed) as library,
    ):
        by_frame.send({"type": "auth", "key": doomed})
        stream = library.complete("x =")
        wait_for(lambda: model.busy, "the work to start")
        steered.key("revoke", "doomed")
        assert [*map(closing_code, (by_header, by_frame))] == [4401] * 2
        with pytest.raises(HotloopError, match="revoked"):
            stream.wait()
        model.says("")
        other.assert_works_and_is_quiet()
    assert steered.get("/v1/models", bearing(doomed)).status == 401


def test_a_key_is_shown_once_and_kept_nowhere(steered, key):
    assert steered.get("/v1/models", bearing(key)).status == 200
    assert re.fullmatch(r"laptop  created [\d :-]+ UTC", steered.key("list"))
    kept = [path.read_bytes() for path in steered.data.iterdir() if path.is_file()]
    assert not any(key[3:].encode() in data for data in [*kept, steered.output.encode()])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("create", "laptop"), "There is a key named laptop already."),
        (("create", "my laptop"), "A key's name has"),
        (("create", "a", "--user=nobody"), "There is no user named 'nobody'."),
        (("revoke", "absent"), "There is no key named absent."),
    ],
)
def test_the_command_says_what_is_wrong(steered, key, words, cause):
    done = hotloop("key", *words, "--data-dir", steered.data)
    assert (done.returncode, done.stdout, done.stderr.startswith(cause)) == (1, "", True)


def test_a_key_past_its_rate_is_refused_on_every_front(steered, model):
    model.says("")
    eager = bearing(steered.key("create", "eager"))
    steered.redis.set("hotloop:requests:key-eager", limits.REQUESTS_PER_MINUTE, ex=PATIENCE)
    wait_for(lambda: post(steered, "/infill", {"input_prefix": ""}, eager)[0] == 429, "the count")
    assert post(steered, "/v1/responses", {"input": "Hello"}, eager)[0] == 429
    assert post(steered, "/v1/completions", b"not parsed", eager)[0] == 429
    assert '"rate_limit_error"' in post(steered, "/v1/messages", {"messages": []}, eager)[1]
    with steered.client(additional_headers=eager) as client:
        [error] = client.ask(COMPLETE)
    assert (error["code"], "6,000 requests" in error["message"]) == ("rate_limited", True)


def test_a_socket_past_the_limit_fails_its_handshake(steered):
    crowded = bearing(steered.key("create", "crowded"))
    others = dict.fromkeys(range(limits.SOCKETS_PER_USER - 1), time.time() + PATIENCE)
    steered.redis.zadd("hotloop:sockets:key-crowded", others)
    with steered.client(additional_headers=crowded), pytest.raises(InvalidStatus) as refused:  # noqa: SIM117
        with steered.client(additional_headers=crowded):
            pass
    assert refused.value.response.status_code == 429
