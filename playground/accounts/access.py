"""Tells where a request comes from: this machine, our own page, which address and which program."""

import ipaddress
import re
from collections.abc import Mapping
from contextvars import ContextVar

FORWARDING_HEADERS = frozenset(
    {"forwarded", "via", "x-real-ip", "x-client-ip", "true-client-ip", "cf-connecting-ip"}
)
HOST = re.compile(r"(?:\[(?P<bracketed>[0-9a-f:.]+)\]|(?P<plain>[a-z0-9.-]+))(?::[0-9]{1,5})?")

ADVICE = "Sign in at /login, or send an API key."
# The header of the HTTP request or the socket that this task serves. The gate sets it.
user_agent: ContextVar[str] = ContextVar("user_agent", default="")

# SDKs put their language where a version belongs, as in "OpenAI/Python 2.1".
PRODUCT = re.compile(r"[A-Za-z][\w.-]{0,39}(/[A-Za-z]{2,15}\b)?", re.ASCII)


def non_local_reason(
    peer: str | None, headers: Mapping[str, str], public_origin: str | None
) -> str | None:
    """Returns why a request is not from this machine's own user, or None if it is.

    `headers` has lower-case names. No sentence quotes them, so each is safe in a status line.
    """
    if public_origin:
        return f"HOTLOOP_PUBLIC_URL is set, so no request counts as local. {ADVICE}"
    if not peer or not is_loopback(peer):
        return f"Without a key, Hotloop serves only the machine that it runs on. {ADVICE}"
    if any(name in FORWARDING_HEADERS or name.startswith("x-forwarded-") for name in headers):
        return f"This request came through a proxy. {ADVICE}"
    # Any site can point its own name at 127.0.0.1, and its pages then count as same-origin.
    host = headers.get("host", "").lower()
    parts = HOST.fullmatch(host)
    if not parts or not _names_loopback(parts["bracketed"] or parts["plain"]):
        return "The Host header does not name this machine. Use localhost, or send an API key."
    # Browsers let any page open a websocket to any address, and only say so in Origin.
    if "origin" in headers and headers["origin"].lower() != f"http://{host}":
        return "The Origin header names another site, whose pages need a key from `hotloop key`."
    return None


def is_own_page(headers: Mapping[str, str], public_origin: str | None) -> bool:
    """Returns whether a request comes from one of Hotloop's pages, or from no page at all."""
    if (origin := headers.get("origin")) is None or origin.lower() == public_origin:
        return True
    own = [f"{scheme}://{headers.get('host', '').lower()}" for scheme in ("http", "https")]
    return origin.lower() in own and public_origin not in own  # its other scheme is not ours


def client_address(peer: str | None, headers: Mapping[str, str], public_origin: str | None) -> str:
    """Returns the address that limits count by. For IPv6 it is the /64, as a person has one."""
    ip = _ip(peer or "")
    if public_origin and ip and ip.is_private:  # the proxy, which adds its own peer last
        ip = _ip(re.split("[,;]", headers.get("x-forwarded-for", ""))[-1].strip()) or ip
    if isinstance(ip, ipaddress.IPv6Address):
        return str(ipaddress.IPv6Network((int(ip), 64), strict=False))
    return str(ip or "unknown")


def is_loopback(address: str) -> bool:
    return bool((ip := _ip(address)) and ip.is_loopback)


def _ip(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        ip = ipaddress.ip_address(address)
    except ValueError:
        return None
    return getattr(ip, "ipv4_mapped", None) or ip


def _names_loopback(name: str) -> bool:
    return name == "localhost" or is_loopback(name)


def client_name(header: str) -> str:
    """Returns the header's first product, without its version, or an empty string."""
    name = product[0] if (product := PRODUCT.match(header)) else ""
    return "browser" if name == "Mozilla" else name
