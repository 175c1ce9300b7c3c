"""Keeps compiled kernels and draft tables on disk, so that only the first start makes them."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path


def cached_build(recipe: object, build: Callable[[], bytes], kind: str = "kernels") -> bytes:
    """Returns what `build` makes, cached by recipe. A damaged or read-only cache costs a build."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = home / "hotloop" / kind / hashlib.sha256(repr(recipe).encode()).hexdigest()
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        checksum, code = stored[:32], stored[32:]
        if hashlib.sha256(code).digest() == checksum:
            return code
    code = build()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            partial.write(hashlib.sha256(code).digest() + code)
        Path(partial.name).replace(path)
    return code
