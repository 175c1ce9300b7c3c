"""Identifies who sent a request. docs/access.md states these rules."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from django.conf import settings
from django.contrib.auth.models import User
from django.http import parse_cookie

from playground.accounts.access import client_address, is_own_page, non_local_reason
from playground.accounts.credentials import Credential, ValidKey, find_key, find_user
from playground.accounts.guests import NAMELESS_GUEST, guest_of
from playground.accounts.models import owner_of
from playground.outside_model import OutsideModel

LOCAL_OWNER = "local"  # shared by this machine's clients that have no cookie
UNKNOWN_KEY = "This API key is unknown, or was revoked. Make one at /account or with `hotloop key`."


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
