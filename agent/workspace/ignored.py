"""Asks git what a folder ignores. Its `.gitignore` files count even outside a repository."""

import os
import tempfile
from pathlib import Path

from agent.sandbox.shell.git import git

_LIST = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


def ignored_paths(folder: Path) -> frozenset[str]:
    """Returns paths relative to the folder, where a folder's ends in a slash. It needs git."""
    paths = _listed(folder)
    if paths is None or "./" in paths:  # outside any repository, or wholly ignored by one
        with tempfile.TemporaryDirectory() as empty:
            git(Path(empty), "init", "--quiet", "--template=")
            paths = _listed(folder, f"--git-dir={empty}/.git", "--work-tree=.")
    return frozenset(paths or ())


def _listed(folder: Path, *options: str) -> list[str] | None:
    listing = git(folder, *options, *_LIST)
    return None if listing is None else [os.fsdecode(p) for p in listing.split(b"\0") if p]
