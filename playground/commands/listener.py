"""The web server's port. `hotloop up` takes it first, and keeps it while Daphne restarts."""

import errno
import http.client
import ipaddress
import json
import socket
from contextlib import closing

from playground.errors import SetupError

DEFAULT_PORT = 8000


def listen(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        # IPv4 where a name has both, as localhost does: every client tries that one.
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        listener = socket.create_server(address, family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        raise SetupError(_explain(error, host, port)) from error
    listener.setblocking(False)
    return listener


def local_url(listener: socket.socket) -> str:
    """Returns the URL at which a client on this machine reaches the listener."""
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = "::1" if listener.family == socket.AF_INET6 else "127.0.0.1"
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def health_status(url: str, timeout: float) -> str | None:
    """Returns the `status` of the Hotloop at a `local_url`, or None if none answers there."""
    try:
        address = url.removeprefix("http://")
        with closing(http.client.HTTPConnection(address, timeout=timeout)) as line:
            line.request("GET", "/health")
            return str(json.load(line.getresponse())["status"])
    except (OSError, ValueError, LookupError, TypeError, http.client.HTTPException):
        return None


def _explain(error: Exception, host: str, port: int) -> str:
    code = getattr(error, "errno", None)
    if code == errno.EADDRINUSE:
        return f"Port {port} is already in use. Stop what uses it, or choose another with --port."
    if code == errno.EACCES:
        return f"You may not listen on port {port}. Choose one from 1024 up with --port."
    if code == errno.EADDRNOTAVAIL or isinstance(error, socket.gaierror | UnicodeError):
        return f"{host!r} is not an address of this machine. Leave --host out to use 127.0.0.1."
    return f"Can't listen on {host}, port {port}: {error}."
