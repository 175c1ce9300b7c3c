"""Names the program that sent a request, by its User-Agent header."""

import re
from contextvars import ContextVar

# The header of the HTTP request or the socket that this task serves. The gate sets it.
user_agent: ContextVar[str] = ContextVar("user_agent", default="")

# SDKs put their language where a version belongs, as in "OpenAI/Python 2.1".
PRODUCT = re.compile(r"[A-Za-z][\w.-]{0,39}(/[A-Za-z]{2,15}\b)?", re.ASCII)


def client_name(header: str) -> str:
    """Returns the header's first product, without its version, or an empty string."""
    name = product[0] if (product := PRODUCT.match(header)) else ""
    return "browser" if name == "Mozilla" else name
