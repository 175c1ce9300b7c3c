"""Locates the pages' templates and static files, and names the static files' version."""

import hashlib
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parents[1]
_PACKAGES = ("django", "django-ace", "django-unfold")  # whose static files are served too


def static_version() -> str:
    """Returns a name that changes with any static file, and is the same on each web server."""
    digest = hashlib.blake2b(" ".join(map(version, _PACKAGES)).encode(), digest_size=6)
    for path in sorted((ROOT / "static").rglob("*.*")):
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()
