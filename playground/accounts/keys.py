"""Makes API keys."""

import re
import secrets

from django.conf import settings
from django.contrib.auth.models import User
from django.db import IntegrityError, transaction

from playground import limits
from playground.accounts.models import ApiKey, digest_of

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
