"""Tells which open files never leave the editor: those with secrets, and those that git ignores."""

import os
import shutil
import subprocess
import tempfile
from functools import lru_cache
from pathlib import Path

from hotloop._secrets import HEAD_BYTES, holds_secrets

GIT_SECONDS = 5
IGNORED, NOT_IGNORED = 0, 1  # exit statuses of `git check-ignore`
RULE_FILES = (".gitignore", ".git/info/exclude")


def private_reason(path: Path, text: str, root: Path | None) -> str | None:
    """Returns why a file must not be sent, or None. `root` is its workspace's folder."""
    head = text[:HEAD_BYTES].encode(errors="replace")
    for name in dict.fromkeys([path, Path(os.path.realpath(path))] if path.root else [path]):
        is_git_settings = name.name == "config" and ".git" in name.parts
        if is_git_settings or holds_secrets(name.as_posix(), head):
            return "it may hold secrets"
        if name.root and (reason := _ignored_reason(name, root, _rule_times(name))):
            return reason
    return None


def _rule_times(path: Path) -> tuple[tuple[str, int, int], ...]:
    """Returns the name, time and size of each file that has ignore rules for the path."""
    times = []
    for file in (f"{folder}/{name}" for folder in path.parents for name in RULE_FILES):
        try:
            found = os.stat(file)  # noqa: PTH116 (it runs at every key, and Path is slower)
        except (OSError, ValueError):
            continue
        times.append((file, found.st_mtime_ns, found.st_size))
    return tuple(times)


@lru_cache(maxsize=1024)
def _ignored_reason(path: Path, root: Path | None, rules: tuple[object, ...]) -> str | None:
    """Asks git whether it ignores the path. `rules` is a cache key for the ignore files."""
    if not shutil.which("git"):
        return "git is not installed to say whether it is ignored" if rules else None
    root = root if root and path.is_relative_to(root) else None
    try:
        status = _check_ignore(path)
        # Outside any repository, or wholly ignored by one, a workspace's own rules still count.
        if status != NOT_IGNORED and (status != IGNORED or (root and _is_ignored(root))):
            status = _check_ignore_alone(path, root or Path(path.anchor))
    except (OSError, ValueError, subprocess.SubprocessError):
        return "git couldn't say whether it is ignored" if rules else None
    return "git ignores it" if status == IGNORED else None


def _is_ignored(folder: Path) -> bool:
    return not (folder / ".git").exists() and _check_ignore(folder) == IGNORED


def _check_ignore(path: Path) -> int:
    folder = next((parent for parent in path.parents if parent.is_dir()), path)
    return _git(folder, "check-ignore", "--quiet", f"./{path.relative_to(folder)}")


def _check_ignore_alone(path: Path, top: Path) -> int:
    if not top.is_dir():
        return NOT_IGNORED
    with tempfile.TemporaryDirectory() as empty:
        _git(Path(empty), "init", "--quiet", "--template=")
        repository = f"--git-dir={empty}/.git", "--work-tree=."
        return _git(top, *repository, "check-ignore", "--quiet", f"./{path.relative_to(top)}")


def _git(folder: Path, *arguments: str) -> int:
    """Returns the exit status. A repository's own file monitor is not started."""
    return subprocess.run(
        ["git", "-c", "core.fsmonitor=false", *arguments],
        cwd=folder,
        env={name: value for name, value in os.environ.items() if not name.startswith("GIT_")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=GIT_SECONDS,
        check=False,
    ).returncode
