"""Signing in, joining, and a user's own page."""

import re
from dataclasses import replace
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.test import Client
from django.utils import timezone

from playground import limits
from playground.accounts import credentials
from playground.accounts.access import client_address
from playground.accounts.keys import create_key, key_command
from playground.accounts.models import ApiKey, Invitation, SignInAttempt, digest_of, owner_of
from playground.accounts.views import invite
from tests.playground.accounts.people import NEW_PASSWORD, PASSWORD, joining


def sign_in(password, name="ada", address="here", path="/login"):
    """The answer. Without the gate, the address is what the view finds in the request."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("django.http.HttpRequest.scope", {"address": address}, raising=False)
        return Client().post(path, {"username": name, "password": password})


def is_signed_in(client):
    return bool(credentials._users([client.cookies["hotloop_session"].value]))


def act(client, action, **fields):
    """The page that follows one of the account's forms."""
    return client.post("/account", {"action": action, **fields}, follow=True).text


@pytest.fixture
def signed_in(ada, client):
    client.force_login(ada)
    return client


@pytest.mark.parametrize("path", ["/login", "/admin/login/"])
def test_guesses_from_one_address_stop_working_for_a_while(ada, path):
    for _ in range(limits.FAILED_SIGN_INS):
        assert "Too many" not in sign_in("wrong", path=path).text
    assert "Try again in 15 minutes." in sign_in(PASSWORD, path=path).text
    assert sign_in(PASSWORD).status_code == 429
    assert sign_in(PASSWORD, address="elsewhere", path=path).status_code == 302

    SignInAttempt.objects.update(made=timezone.now() - limits.SIGN_IN_WINDOW)
    assert sign_in(PASSWORD, path=path).status_code == 302


@pytest.mark.parametrize("varied", ["name", "address"])
def test_guesses_that_are_spread_out_count_too(ada, monkeypatch, varied):
    monkeypatch.setattr(limits, "FAILED_SIGN_INS_IN_ALL", 3)
    statuses = [sign_in("wrong", **{varied: str(number)}).status_code for number in range(4)]
    assert statuses == [200, 200, 200, 429]


@pytest.mark.parametrize(
    ("peer", "forwarded", "public", "address"),
    [
        ("127.0.0.1", "192.0.2.1, 192.0.2.2", True, "192.0.2.2"),
        ("127.0.0.1", "192.0.2.2", False, "127.0.0.1"),
        ("127.0.0.1", "nonsense", True, "127.0.0.1"),
        ("2001:db8::1:2", "", False, "2001:db8::/64"),
    ],
)
def test_only_our_proxys_word_counts_for_an_address(peer, forwarded, public, address):
    origin = "https://example.com" if public else None
    assert client_address(peer, {"x-forwarded-for": forwarded}, origin) == address


def test_a_sign_in_leads_only_to_our_own_pages(ada):
    assert sign_in(PASSWORD, path="/login?next=/account").url == "/account"
    assert sign_in(PASSWORD, path="/login?next=https://example.com/").url == "/"


def test_no_form_works_without_its_token(ada):
    client = Client(enforce_csrf_checks=True)
    client.force_login(ada)
    for path in ("/login", "/logout", "/account", f"/join/{invite(ada, 'Bob')}"):
        assert client.post(path, {"action": "create_key", "name": "a"}).status_code == 403


@pytest.mark.parametrize(
    ("path", "way_on"),
    [("/login", "/"), ("/logout", "/account"), ("/account", ""), ("/admin/login/", "")],
)
def test_a_form_from_before_another_tabs_sign_in_offers_a_way_on(ada, path, way_on):
    client = Client(enforce_csrf_checks=True)
    token = client.get("/login").context["csrf_token"]
    form = {"username": "ada", "password": PASSWORD, "csrfmiddlewaretoken": str(token)}
    assert client.post("/login", form).status_code == 302
    page = client.post(path, form).text
    assert "You are now signed in as <b>ada</b>" in page
    assert f'<a href="{way_on}">' in page


@pytest.mark.parametrize(
    ("form", "notice"),
    [
        ({"action": "create_key", "name": "laptop"}, 'value="hl_'),
        ({"action": "create_key", "name": "ü" * 5000}, "letters, digits"),
        ({"action": "revoke_key", "id": 1000}, "The key is revoked"),
        ({"action": "invite", "note": "Bob"}, "/join/"),
        ({"action": "withdraw", "id": 1}, "over already"),
        ({"action": "password", "old_password": PASSWORD, **NEW_PASSWORD}, "password is changed"),
    ],
)
def test_a_form_leads_to_a_page_that_a_reload_only_reads(ada, signed_in, form, notice):
    ApiKey.objects.create(id=1000, user=ada, name="old")
    answer = signed_in.post("/account", form)
    assert (answer.status_code, answer.url) == (302, "/account")
    assert len(answer.cookies["hotloop_notice"].value) < 4000  # or a browser would drop it
    assert all(key.startswith("_auth") for key in signed_in.session.keys())  # noqa: SIM118
    assert [notice in signed_in.get("/account").text for _ in range(2)] == [True, False]


def test_a_new_key_is_not_shown_to_the_browsers_next_user(signed_in):
    signed_in.post("/account", {"action": "create_key", "name": "laptop"})
    signed_in.force_login(User.objects.create_user("bob"))
    assert "hl_" not in signed_in.get("/account").text


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({}, "own machine no program needs a key"),
        ({"public_origin": "http://testserver", "guests": True}, "Guests are on"),
        ({"public_origin": "http://testserver"}, ""),
    ],
)
def test_revoking_says_where_the_key_will_seem_to_work(
    ada, signed_in, settings, capsys, config, reason
):
    settings.HOTLOOP = replace(settings.HOTLOOP, **config)
    for user in (ada, None):
        create_key("laptop", user)
    key_command("revoke", "laptop", None, staff=False)
    for said in (act(signed_in, "revoke_key", id=ada.keys.get().id), capsys.readouterr().err):
        assert (reason in said, "still answered" in said) == (True, bool(reason))


def test_an_invitation_survives_mistakes_and_makes_one_ordinary_user(signed_in):
    page = act(signed_in, "invite", note="Bob")
    path = re.search(r'value="http://testserver(/join/\S+)"', page)[1]
    assert path not in signed_in.get("/account").text
    for form, cause in (
        (joining("ADA"), "already exists"),
        (joining("аda"), "Enter a valid username"),  # a Cyrillic letter
        (joining("b\0b"), "Null characters"),
        (joining("bob", "password"), "too common"),
    ):
        assert cause in Client().post(path, form).text
    assert Client().post(path, joining("bob")).url == "/"
    assert Client().post(path, joining("eve")).status_code == 404
    assert list(User.objects.filter(is_staff=False).values_list("username")) == [("bob",)]


@pytest.mark.parametrize("ending", ["withdrawn", "old", "inviter left"])
def test_an_invitation_ends(ada, signed_in, ending):
    path = f"/join/{invite(ada, 'Bob')}"
    assert Client().get(path).status_code == 200
    if ending == "withdrawn":
        signed_in.post("/account", {"action": "withdraw", "id": Invitation.objects.get().id})
    elif ending == "old":
        Invitation.objects.update(expires=timezone.now() - timedelta(seconds=1))
    else:
        User.objects.update(is_active=False)
    assert Client().post(path, joining("bob")).status_code == 404


def test_a_user_can_neither_invite_nor_touch_anothers_key(ada, client):
    create_key("laptop", ada)
    assert client.get("/account").url == "/login?next=/account"
    client.force_login(User.objects.create_user("bob"))
    refused = client.post("/account", {"action": "invite", "note": "Eve"})
    assert (refused.status_code, 'href="/account"' in refused.text) == (403, True)
    for row in (ada.keys.get().id, "x", "9" * 40):
        assert "no such key" in act(client, "revoke_key", id=row)
    assert ada.keys.exists()
    assert "hl_" in act(client, "create_key", name="laptop")
    again = act(client, "create_key", name="laptop")
    assert ("hl_" in again, "named laptop already" in again) == (False, True)


def test_a_new_password_needs_the_old_one_and_signs_other_browsers_out(ada, signed_in):
    other = Client()
    other.force_login(ada)
    form = {"action": "password", "new_password1": "a new phrase", "new_password2": "a new phrase"}
    assert "incorrectly" in signed_in.post("/account", form | {"old_password": "wrong"}).text
    assert is_signed_in(other)
    signed_in.post("/account", form | {"old_password": PASSWORD})
    assert (is_signed_in(signed_in), is_signed_in(other)) == (True, False)
    assert sign_in("a new phrase").status_code == 302


def test_a_user_from_the_printed_link_sets_a_first_password(ada, client):
    client.force_login(User.objects.create_user("bob"))
    form = {"action": "password", "new_password1": PASSWORD, "new_password2": PASSWORD}
    client.post("/account", form)
    assert sign_in(PASSWORD, "bob").status_code == 302


def test_a_user_who_is_made_inactive_loses_their_keys_and_sessions(ada, signed_in):
    digests = [digest_of(create_key("a", user)) for user in (ada, None)]
    assert {key.owner for key in credentials._keys(digests).values()} == {"user-ada", "key-a"}
    User.objects.update(is_active=False)
    assert list(credentials._keys(digests)) == digests[1:]
    assert not is_signed_in(signed_in)


def test_long_names_stay_apart_and_fit():
    owners = {owner_of("a" * 149 + last) for last in "bc"}
    assert [len(owner) <= 64 for owner in owners] == [True, True]
