"""The rule for who gets in without signing in: a person or a program on this very machine."""

import ipaddress
import re
from collections.abc import Mapping

FORWARDING_HEADERS = frozenset(
    {"forwarded", "via", "x-real-ip", "x-client-ip", "true-client-ip", "cf-connecting-ip"}
)
HOST = re.compile(r"(?:\[(?P<bracketed>[0-9a-f:.]+)\]|(?P<plain>[a-z0-9.-]+))(?::[0-9]{1,5})?")

TUNNEL_ADVICE = "From another machine, reach it through an ssh tunnel."


def refusal(peer: str | None, headers: Mapping[str, str], public_url: str | None) -> str | None:
    """Why this request is not from this machine's own user, or None when it is.

    `headers` has lower-case names. No sentence quotes them, so each is safe in a status line.
    """
    if public_url:
        return (
            "HOTLOOP_PUBLIC_URL is set, so requests need a login, and this version of Hotloop has "
            "none. Unset it, and reach Hotloop through an ssh tunnel."
        )
    if not peer or not is_loopback(peer):
        return f"Hotloop serves only the machine that it runs on. {TUNNEL_ADVICE}"
    if any(name in FORWARDING_HEADERS or name.startswith("x-forwarded-") for name in headers):
        return f"Hotloop refuses requests that came through a proxy. {TUNNEL_ADVICE}"
    # Any site can point its own name at 127.0.0.1, and its pages then count as same-origin.
    host = headers.get("host", "").lower()
    parts = HOST.fullmatch(host)
    if not parts or not _names_loopback(parts["bracketed"] or parts["plain"]):
        return "The Host header does not name this machine. Use localhost or 127.0.0.1."
    # Browsers let any page open a websocket to any address, and only say so in Origin.
    if "origin" in headers and headers["origin"].lower() != f"http://{host}":
        return "The Origin header names another site, and only Hotloop's own pages may use it."
    return None


def is_loopback(address: str) -> bool:
    try:
        ip = ipaddress.ip_address(address)
    except ValueError:
        return False
    return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback


def _names_loopback(name: str) -> bool:
    return name == "localhost" or is_loopback(name)
