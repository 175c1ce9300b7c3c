"""Who a request is from. docs/access.md states these rules."""

from collections.abc import Mapping
from dataclasses import dataclass

from django.conf import settings
from django.http import parse_cookie

from playground.accounts.access import is_own_page, refusal
from playground.accounts.guests import guest_of
from playground.accounts.keys import find_key, find_signed_in
from playground.accounts.models import ApiKey

LOCAL_OWNER = "local"  # shared by this machine's clients that have no cookie
NAMELESS_GUEST = "guest"  # and this by those of other machines, when guests are on
UNKNOWN_KEY = "This API key is unknown, or was revoked. `hotloop key create NAME` makes a new one."


@dataclass(frozen=True)
class Visitor:
    owner: str | None  # None for a stranger
    local: bool  # whether it is this machine's own user
    key: ApiKey | None = None
    refusal: str | None = None  # for a stranger, a sentence that says why


async def identify(peer: str | None, headers: Mapping[str, str]) -> Visitor:
    config = settings.HOTLOOP
    not_local = refusal(peer, headers, config.public_origin)
    own_page = is_own_page(headers, config.public_origin)
    # A browser adds its cookies to other sites' requests too.
    cookies = parse_cookie(headers.get("cookie", "")) if own_page else {}
    secret = bearer(headers)
    if key := await find_key(secret) or await find_signed_in(cookies):
        return Visitor(key.owner, not not_local, key)
    if not not_local:
        return Visitor(guest_of(cookies) or LOCAL_OWNER, local=True)
    if config.guests and own_page:
        return Visitor(guest_of(cookies) or NAMELESS_GUEST, local=False)
    return Visitor(None, local=False, refusal=UNKNOWN_KEY if secret else not_local)


def bearer(headers: Mapping[str, str]) -> str:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""
