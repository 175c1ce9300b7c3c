"""Finds the settings and conftest files that pytest reads from the folders above a project."""

import re
from pathlib import Path

from agent.sandbox.surroundings import Surroundings

OWN_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
SHARED_FILES = ("pyproject.toml", "tox.ini", "setup.cfg")
SECTION = re.compile(r"^\[(tool[.:])?pytest\b", re.MULTILINE)


def settings_above(root: Path, depth: int) -> Surroundings:
    """Looks in the `depth` folders above `root`, unless `root` has pytest settings of its own."""
    files = {}
    for up, folder in enumerate([root, *root.parents][: depth + 1]):
        if up and (conftest := _content(folder / "conftest.py")) is not None:
            files["../" * up + "conftest.py"] = conftest
        for name in (*OWN_FILES, *SHARED_FILES):
            content = _content(folder / name)
            if content is None:
                continue
            if name in OWN_FILES or SECTION.search(content.decode(errors="replace")):
                return Surroundings(files={**files, "../" * up + name: content} if up else {})
    return Surroundings()


def _content(file: Path) -> bytes | None:
    try:
        return file.read_bytes() if file.is_file() and not file.is_symlink() else None
    except OSError:
        return None
