"""Signing in, joining, and a user's own page."""

import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.test import Client
from django.utils import timezone

from playground import limits
from playground.accounts import credentials
from playground.accounts.access import client_address
from playground.accounts.invitations import invite
from playground.accounts.keys import create_key
from playground.accounts.models import Invitation, SignInAttempt, digest_of, owner_of
from tests.playground.accounts.people import PASSWORD, joining


def sign_in(password, name="ada", address="here", path="/login"):
    """The answer. Without the gate, the address is what the view finds in the request."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("django.http.HttpRequest.scope", {"address": address}, raising=False)
        return Client().post(path, {"username": name, "password": password})


def is_signed_in(client):
    return bool(credentials._users([client.cookies["hotloop_session"].value]))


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


def test_an_invitation_survives_mistakes_and_makes_one_ordinary_user(signed_in):
    page = signed_in.post("/account", {"action": "invite", "note": "Bob"}).text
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
    assert client.post("/account", {"action": "invite", "note": "Eve"}).status_code == 403
    for row in (ada.keys.get().id, "x", "9" * 40):
        assert "laptop</b>" not in client.post("/account", {"action": "revoke_key", "id": row}).text
    assert ada.keys.exists()
    assert "hl_" in client.post("/account", {"action": "create_key", "name": "laptop"}).text
    again = client.post("/account", {"action": "create_key", "name": "laptop"}).text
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
