"""Makes API keys, and runs `hotloop key`, which works with or without a running server."""

import re
import secrets
import sys

from django.conf import settings
from django.contrib.auth.models import User
from django.db import DatabaseError, IntegrityError, transaction

from playground import limits
from playground.accounts.models import ApiKey, digest_of
from playground.errors import SetupError

PREFIX = "hl_"
SHAPE = re.compile(rf"{PREFIX}[0-9a-f]{{48}}")
NAME = re.compile(rf"[A-Za-z0-9][A-Za-z0-9_.@-]{{0,{limits.NAME_CHARACTERS - 1}}}")


class KeyRefusedError(Exception):
    """Says why no key was made."""


def create_key(name: str, user: User | None, *, staff: bool = False) -> str:
    """Creates an API key, and returns its secret, of which only a hash is stored."""
    if not NAME.fullmatch(name):
        raise KeyRefusedError(
            f"A key's name has 1 to {limits.NAME_CHARACTERS} letters, digits and any of "
            "_ . @ -, and starts with a letter or a digit."
        )
    if user and user.keys.count() >= limits.KEYS:
        raise KeyRefusedError(f"A user may have {limits.KEYS} keys. Revoke one first.")
    secret = PREFIX + secrets.token_hex(24)
    try:
        with transaction.atomic():
            ApiKey.objects.create(user=user, name=name, digest=digest_of(secret), staff=staff)
    except IntegrityError:
        raise KeyRefusedError(
            f"There is a key named {name} already. Revoke it first, or pick another name."
        ) from None
    return secret


def after_revoking() -> str:
    """Returns a warning if a program with a revoked key is still served, or an empty string."""
    if settings.HOTLOOP.guests:
        reason = "Guests are on, so no program needs a key."
    elif not settings.HOTLOOP.public_origin:
        reason = "On the server's own machine no program needs a key."
    else:
        return ""
    return f"{reason} One with a revoked key is still answered, but not as the key's owner."


def key_command(action: str, name: str, username: str | None, staff: bool) -> int:
    try:
        if action == "create":
            secret = create_key(name, _user(username), staff=staff)
            _say(f"Created the key {name}. Copy it now, as it can't be shown again.")
            print(secret)
        elif action == "revoke":
            _revoke(name, _user(username))
        else:
            _list()
    except KeyRefusedError as error:
        raise SetupError(str(error)) from None
    except DatabaseError as error:
        raise SetupError(f"Can't use the database ({error}). No key was changed.") from error
    return 0


def _user(username: str | None) -> User | None:
    if username is None:
        return None
    if username.isprintable() and (user := User.objects.filter(username=username).first()):
        return user
    raise SetupError(f"There is no user named {username!r}.")


def _revoke(name: str, user: User | None) -> None:
    if not (NAME.fullmatch(name) and ApiKey.objects.filter(name=name, user=user).delete()[0]):
        raise SetupError(
            f"There is no key named {name}. `hotloop key list` shows the names, and a user's key "
            "needs --user."
        )
    _say(f"Revoked the key {name}. {after_revoking()}".strip())


def _list() -> None:
    keys = list(ApiKey.objects.select_related("user").order_by("name", "created"))
    if not keys:
        _say("There are no keys. `hotloop key create NAME` makes one.")
    width = max((len(key.name) for key in keys), default=0)
    for key in keys:
        notes = (f"  user {key.user}" if key.user else "") + ("  staff" if key.staff else "")
        print(f"{key.name:<{width}}  created {key.created:%Y-%m-%d %H:%M} UTC{notes}")


def _say(message: str) -> None:
    print(message, file=sys.stderr)
