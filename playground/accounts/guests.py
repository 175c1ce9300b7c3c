"""Guest identities. A browser holds a random token in a cookie, and the owner is its hash.

The token needs no signature, since it can't be guessed. That also lets several installations on
one machine, whose ports share the browser's cookies, take the same one.
"""

import hashlib
import re
import secrets
from collections.abc import Mapping

from django.http import HttpRequest, HttpResponse

from playground import limits

COOKIE = "hotloop_guest"
TOKEN = re.compile(r"[0-9a-f]{64}")


def guest_of(cookies: Mapping[str, str]) -> str | None:
    """The owner that these cookies name, if they name one."""
    token = _token(cookies)
    return f"guest-{hashlib.sha256(token.encode()).hexdigest()[:32]}" if token else None


def remember_guest(request: HttpRequest, response: HttpResponse) -> None:
    """Give a new visitor an identity, and renew a returning one's."""
    response.set_cookie(
        COOKIE,
        _token(request.COOKIES) or secrets.token_hex(32),
        max_age=limits.GUEST_COOKIE_AGE,
        httponly=True,
        # Not Strict: a link from another site would arrive without it, and get a new identity.
        samesite="Lax",
    )


def _token(cookies: Mapping[str, str]) -> str | None:
    token = cookies.get(COOKIE, "")
    return token if TOKEN.fullmatch(token) else None
