"""Identifies who sent a request. docs/access.md states these rules."""

import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from django.conf import settings
from django.contrib.auth.models import User
from django.db import DatabaseError
from django.http import HttpRequest, HttpResponse, parse_cookie
from django.utils import timezone

from playground import limits
from playground.accounts.access import client_address, is_own_page, non_local_reason
from playground.accounts.credentials import Credential, ValidKey, find_key, find_user
from playground.accounts.models import Guest, digest_of, owner_of
from playground.outside_model import OutsideModel

LOCAL_OWNER = "local"  # shared by this machine's clients that have no cookie
UNKNOWN_KEY = "This API key is unknown, or was revoked. Make one at /account or with `hotloop key`."
COOKIE = "hotloop_guest"
TOKEN = re.compile(r"[0-9a-f]{64}")
NAMELESS_GUEST = "guest"  # shared by other machines' clients that have no cookie


@dataclass(frozen=True)
class Visitor:
    """The sender of a request: a user, an API key, a guest, or an unauthenticated client."""

    local: bool  # whether it is this machine's own user
    address: str
    owner: str | None = None  # None for an unauthenticated client
    refusal: str | None = None  # for such a client, a sentence that says why
    credential: Credential | None = None
    user: User | None = None  # who has signed in, in this browser
    staff_key: bool = False

    @property
    def rate_limit_key(self) -> str | None:
        """The name that limits count by. A guest's is the address, as cookies cost nothing."""
        if self.local:
            return None
        return self.owner if self.credential and self.credential.kind != "guest" else self.address

    @property
    def outside_model(self) -> OutsideModel | None:
        """The outside model that this visitor's runs use. A guest needs the owner's consent."""
        config = settings.HOTLOOP
        is_known = self.local or (self.credential and self.credential.kind != "guest")
        model: OutsideModel | None = config.outside_model
        return model if is_known or config.outside_model_guests else None

    def with_key(self, key: ValidKey) -> "Visitor":
        credential = Credential("key", key.digest)
        return Visitor(self.local, self.address, key.owner, None, credential, staff_key=key.staff)


async def identify(peer: str | None, headers: Mapping[str, str]) -> Visitor:
    config = settings.HOTLOOP
    not_local = non_local_reason(peer, headers, config.public_origin)
    visitor = Visitor(not not_local, client_address(peer, headers, config.public_origin))
    for secret in keys_in(headers):
        if key := await find_key(secret):
            return visitor.with_key(key)

    own_page = is_own_page(headers, config.public_origin)
    # A browser adds its cookies to other sites' requests too.
    cookies = parse_cookie(headers.get("cookie", "")) if own_page else {}
    session = cookies.get(settings.SESSION_COOKIE_NAME, "")
    if user := await find_user(session):
        credential = Credential("session", session)
        return replace(visitor, owner=owner_of(user.username), credential=credential, user=user)

    if not_local and not (config.guests and own_page):
        return replace(visitor, refusal=UNKNOWN_KEY if keys_in(headers) else not_local)
    if guest := guest_of(cookies):
        return replace(visitor, owner=guest, credential=Credential("guest", guest))
    return replace(visitor, owner=NAMELESS_GUEST if not_local else LOCAL_OWNER)


def keys_in(headers: Mapping[str, str]) -> list[str]:
    """Returns the API keys that a request shows. Anthropic's clients may fill both headers."""
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    shown = (secret if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
    return [key.strip() for key in shown if key.strip()]


def guest_of(cookies: Mapping[str, str]) -> str | None:
    """Returns the name of the guest whose cookie this is: its token's hash. None means no cookie.

    The token needs no signature, since it can't be guessed. That also lets several installations on
    one machine, whose ports share the browser's cookies, take the same one.
    """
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
