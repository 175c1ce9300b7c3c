"""Reads a local folder: which files the tests get a copy of, and which of them may be edited."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from agent import limits
from agent.errors import AgentError
from agent.workspace.ignored import ignored_paths
from agent.workspace.interpreter import is_environment
from agent.workspace.source import Source
from agent.workspace.version import Version

NEVER_COPIED = frozenset(
    {".git", ".hg", ".svn", ".tox", ".nox", ".eggs", ".hypothesis", "__pycache__", "node_modules"}
)
# Builds leave these among the sources, ignored by git, and imports need them.
BUILT = (".py", ".so")


@dataclass(frozen=True)
class _File:
    path: str
    size: int
    editable: bool


def read_folder(root: Path) -> tuple[Version, tuple[str, ...]]:
    """Also returns a sentence for each thing left out that the tests could miss."""
    if not root.is_dir():
        problem = "is a file. Name the project's folder" if root.exists() else "doesn't exist"
        raise AgentError(f"{root} {problem}.")
    if not os.access(root, os.R_OK | os.X_OK):
        raise AgentError(f"{root} can't be read: permission denied.")
    walk = _Walk(root)
    files = walk.files_in("")
    _check_size(root, files)
    sources = {}
    for file in (file for file in files if file.editable):
        try:
            source = Source.decode(file.path, (root / file.path).read_bytes())
        except OSError as error:
            raise AgentError(f"{root / file.path} can't be read: {error.strerror}.") from None
        if source:
            sources[file.path] = source
        elif file.path.endswith(".py"):
            walk.notes.append(
                f"{file.path} can't be edited: it has NUL bytes, or isn't valid in its encoding."
            )
    return Version(sources, frozenset(file.path for file in files)), tuple(walk.notes)


class _Walk:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._ignored = ignored_paths(root)
        self.notes: list[str] = []

    def files_in(self, folder: str) -> list[_File]:
        """`folder` is empty or ends in a slash. Links are listed, and never followed."""
        files = []
        with os.scandir(self._root / folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                path = folder + entry.name
                if entry.name in NEVER_COPIED:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    files += self._folder(f"{path}/")
                elif (entry.is_symlink() or entry.is_file()) and (file := self._file(path, entry)):
                    files.append(file)
        return files

    def _folder(self, path: str) -> list[_File]:
        folder = self._root / path
        is_cache = os.path.lexists(folder / "CACHEDIR.TAG")
        is_metadata = path.endswith(".egg-info/")  # a package may read its own version from it
        if (path in self._ignored and not is_metadata) or is_cache or is_environment(folder):
            return []
        if not os.access(folder, os.R_OK | os.X_OK):
            self.notes.append(f"Left out {path}, which can't be read.")
            return []
        files = self.files_in(path)
        size = sum(file.size for file in files)
        is_large = len(files) > limits.DATA_FOLDER_FILES or size > limits.DATA_BYTES
        if is_large and not any(file.path.endswith(".py") for file in files):
            self.notes.append(f"Left out {path}, which has no Python and {_amount(files)}.")
            return []
        return files

    def _file(self, path: str, entry: os.DirEntry[str]) -> _File | None:
        ignored = path in self._ignored
        if ignored and not path.endswith(BUILT):
            return None
        if entry.is_symlink():
            return _File(path, 0, editable=False)
        size = entry.stat().st_size
        if size > limits.DATA_BYTES or not os.access(entry, os.R_OK):
            why = f"has {size >> 20:,} MiB" if size > limits.DATA_BYTES else "can't be read"
            self.notes.append(f"Left out {path}, which {why}.")
            return None
        most = limits.EDITABLE_CODE_BYTES if path.endswith(".py") else limits.EDITABLE_TEXT_BYTES
        return _File(path, size, editable=size <= most and not ignored and path.isprintable())


def _check_size(root: Path, files: list[_File]) -> None:
    too_many = len(files) > limits.MAX_FILES
    if too_many or sum(file.size for file in files) > limits.MAX_BYTES:
        shares = Counter[str]()
        for file in files:
            shares[file.path.partition("/")[0]] += 1 if too_many else file.size
        raise AgentError(
            f"{root} has {_amount(files)}, and the limits are {limits.MAX_FILES:,} files and "
            f"{limits.MAX_BYTES >> 20:,} MiB. The largest part is {shares.most_common(1)[0][0]}. "
            "Name one project's folder, or add what the tests don't need to .gitignore."
        )


def _amount(files: list[_File]) -> str:
    return f"{sum(file.size for file in files) >> 20:,} MiB in {len(files):,} files"
