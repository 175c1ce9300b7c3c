"""Runs git outside the sandbox, so that no program which a repository names is started."""

import os
import subprocess
from pathlib import Path

from agent.sandbox.limits import GIT_TIMEOUT

# A repository can name a monitor and hooks, and a partial clone fetches what it lacks.
SAFE = ("core.fsmonitor=false", "core.hooksPath=/dev/null")
OFFLINE = {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0"}


def git(folder: Path, *arguments: str, stdin: bytes = b"") -> bytes | None:
    """Returns what git printed, or None if it failed or is not installed."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(
            ["git", *(part for setting in SAFE for part in ("-c", setting)), *arguments],
            cwd=folder,
            env=environment | OFFLINE,
            input=stdin,
            capture_output=True,
            timeout=GIT_TIMEOUT,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout
