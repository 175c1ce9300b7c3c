"""`hotloop key`: create, list and revoke API keys, with or without a running server."""

import sys

from django.contrib.auth.models import User
from django.db import DatabaseError

from playground.accounts.keys import NAME, KeyRefusedError, after_revoking, create_key
from playground.accounts.models import ApiKey
from playground.errors import SetupError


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
