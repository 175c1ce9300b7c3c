"""Asks git what a folder ignores. Its `.gitignore` files count even outside a repository."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from agent import limits

_LIST = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


def ignored_paths(folder: Path) -> frozenset[str]:
    """Relative to the folder. That of a folder ends in a slash. Empty without git."""
    if not shutil.which("git"):
        return frozenset()
    paths = _git(folder, *_LIST)
    if paths is None or "./" in paths:  # outside any repository, or wholly ignored by one
        with tempfile.TemporaryDirectory() as empty:
            _git(Path(empty), "init", "--quiet", "--template=")
            paths = _git(folder, f"--git-dir={empty}/.git", "--work-tree=.", *_LIST)
    return frozenset(paths or ())


def _git(folder: Path, *arguments: str) -> list[str] | None:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(
            # A repository can name a program as its monitor, which would run outside the sandbox.
            ["git", "-c", "core.fsmonitor=false", *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=limits.GIT_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return [os.fsdecode(path) for path in done.stdout.split(b"\0") if path]
