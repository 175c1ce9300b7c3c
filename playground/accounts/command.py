"""`hotloop key`: create, list and revoke API keys, with or without a running server."""

import re
import sys

from django.db import DatabaseError, IntegrityError

from playground import limits
from playground.accounts.keys import create_key
from playground.accounts.models import ApiKey
from playground.errors import SetupError

NAME = re.compile(rf"[A-Za-z0-9][A-Za-z0-9_.@-]{{0,{limits.KEY_NAME_CHARACTERS - 1}}}")


def key_command(action: str, name: str, staff: bool) -> int:
    if action != "list" and not NAME.fullmatch(name):
        raise SetupError(
            f"A key's name has 1 to {limits.KEY_NAME_CHARACTERS} letters, digits and any of "
            "_ . @ -, and starts with a letter or a digit."
        )
    try:
        if action == "create":
            _create(name, staff)
        elif action == "revoke":
            _revoke(name)
        else:
            _list()
    except DatabaseError as error:
        raise SetupError(f"Can't use the database ({error}). No key was changed.") from error
    return 0


def _create(name: str, staff: bool) -> None:
    try:
        secret = create_key(name, staff)
    except IntegrityError:
        raise SetupError(
            f"There is a key named {name} already. Revoke it first, or pick another name."
        ) from None
    print(f"Created the key {name}. Copy it now, as it can't be shown again.", file=sys.stderr)
    print(secret)


def _revoke(name: str) -> None:
    deleted, _ = ApiKey.objects.filter(name=name).delete()
    if not deleted:
        raise SetupError(f"There is no key named {name}. `hotloop key list` shows the names.")
    print(f"Revoked the key {name}.", file=sys.stderr)


def _list() -> None:
    keys = list(ApiKey.objects.order_by("name"))
    if not keys:
        print("There are no keys. `hotloop key create NAME` makes one.", file=sys.stderr)
    width = max((len(key.name) for key in keys), default=0)
    for key in keys:
        line = f"{key.name:<{width}}  created {key.created:%Y-%m-%d %H:%M} UTC"
        print(f"{line}  staff" if key.staff else line)
