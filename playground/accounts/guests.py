"""Guest identities. A browser holds a random token in a cookie, and the owner is its hash.

The token needs no signature, since it can't be guessed. That also lets several installations on
one machine, whose ports share the browser's cookies, take the same one.
"""

import re
import secrets
from collections.abc import Mapping
from contextlib import suppress

from django.conf import settings
from django.db import DatabaseError
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from playground import limits
from playground.accounts.models import Guest, digest_of

COOKIE = "hotloop_guest"
TOKEN = re.compile(r"[0-9a-f]{64}")
NAMELESS_GUEST = "guest"  # shared by other machines' clients that have no cookie


def guest_of(cookies: Mapping[str, str]) -> str | None:
    """Returns the owner's name of the guest whose cookie this is, or None without one."""
    token = cookies.get(COOKIE, "")
    return f"{NAMELESS_GUEST}-{digest_of(token)[:32]}" if TOKEN.fullmatch(token) else None


def remember_visitor(request: HttpRequest, response: HttpResponse) -> None:
    """Gives a new visitor an identity, and renews a returning one's."""
    if request.scope["user"]:
        request.session.modified = True
        return
    known, local = guest_of(request.COOKIES), request.scope["local"]
    token = request.COOKIES[COOKIE] if known else secrets.token_hex(32)
    response.set_cookie(
        COOKIE,
        token,
        max_age=limits.LOCAL_GUEST_AGE,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        # Not Strict: a link from another site would arrive without it, and get a new identity.
        samesite="Lax",
    )
    if known or local:  # so not for each visit of a crawler
        expires = timezone.now() + (limits.LOCAL_GUEST_AGE if local else limits.GUEST_AGE)
        with suppress(DatabaseError):  # on a full disk, the page still opens
            Guest.objects.update_or_create({"expires": expires}, owner=guest_of({COOKIE: token}))
