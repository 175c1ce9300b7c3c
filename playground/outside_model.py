"""The OpenAI-compatible server that the agent uses as its model, if the owner has named one."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from playground.errors import SetupError


@dataclass(frozen=True)
class OutsideModel:
    url: str
    name: str
    key: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[ -~]*", self.key):
            raise SetupError("HOTLOOP_MODEL_KEY has a character that an HTTP header can't hold.")

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc


def url_problem(url: str) -> str | None:
    """Returns why `url` can't be a model's address. It never quotes what may hold a password."""
    example = "must be an address like http://127.0.0.1:8080/v1"
    try:
        parts = urlsplit(url)
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return example
    if not (is_whole and re.fullmatch(r"[!-~]+", url)):
        return example
    if "@" in parts.netloc or "?" in url or "#" in url:
        return "can't have a password, a query or a fragment. Put the key in HOTLOOP_MODEL_KEY"
    if parts.path.rstrip("/").endswith("/chat/completions"):
        return "must end before /chat/completions"
    return None
