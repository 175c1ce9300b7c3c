"""Carries a form's outcome across the redirect to the next page, so a reload posts nothing.

A notice may hold a new key, so it travels in a cookie, and never in the stored session.
"""

from contextlib import suppress

from django.conf import settings
from django.core import signing
from django.http import HttpRequest, HttpResponse

COOKIE = "hotloop_notice"
SECONDS = 300  # in which the browser must follow the redirect


def leave_notice(request: HttpRequest, response: HttpResponse, notice: dict[str, str]) -> None:
    response.set_cookie(
        COOKIE,
        signing.dumps(notice, salt=_salt(request)),
        max_age=SECONDS,
        path=request.path,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Strict",
    )


def read_notice(request: HttpRequest) -> dict[str, str]:
    with suppress(KeyError, signing.BadSignature):
        return dict(signing.loads(request.COOKIES[COOKIE], salt=_salt(request), max_age=SECONDS))
    return {}


def clear_notice(request: HttpRequest, response: HttpResponse) -> None:
    if COOKIE in request.COOKIES:
        response.delete_cookie(COOKIE, path=request.path)


def _salt(request: HttpRequest) -> str:
    """Ties a notice to its user, so that the browser's next user can't be shown it."""
    return f"{COOKIE} {request.user.pk}"
