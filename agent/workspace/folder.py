"""Reads a local folder: the files that the tests get, those that may be edited, and its Python."""

import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agent import limits
from agent.errors import AgentError
from agent.sandbox.shell.repository import git
from agent.workspace.source import Source
from agent.workspace.version import Version
from hotloop._secrets import CODE, HEAD_BYTES, holds_secrets, variables_set_by

NEVER_COPIED = frozenset(
    {".git", ".hg", ".svn", ".tox", ".nox", ".eggs", ".hypothesis", "__pycache__", "node_modules"}
)
# Builds leave these among the sources, ignored by git, and imports need them.
BUILT = (".py", ".so")
# Editors and tools keep these for themselves. No test needs them when git ignores them.
TOOL_FILES = frozenset(
    {
        *(".DS_Store", ".cache", ".coverage", ".direnv", ".gradle", ".idea", ".next"),
        *(".nyc_output", ".parcel-cache", ".pixi", ".terraform", ".turbo", ".vscode"),
        *("_build", "coverage", "htmlcov"),
    }
)
# What git ignores is copied within these bounds, as every run of the tests must restore it.
IGNORED_FILES = 5000
IGNORED_BYTES = 64 << 20
USUAL_NAMES = (".venv", "venv", "env", ".env", ".pixi/envs/default")


@dataclass(frozen=True)
class Contents:
    """What a project's folder holds. The path of a folder has no slash at its end."""

    version: Version
    secrets: Mapping[str, frozenset[str]]  # each withheld file, and the variables that it sets
    data: tuple[str, ...] = ()  # files that git ignores, which only the tests get
    empty_folders: tuple[str, ...] = ()
    node_modules: tuple[str, ...] = ()
    too_large: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # a sentence for each thing left out that the tests could miss


@dataclass(frozen=True)
class _File:
    path: str
    size: int
    editable: bool


def read_folder(root: Path) -> Contents:
    if not root.is_dir():
        problem = "is a file. Name the project's folder" if root.exists() else "doesn't exist"
        raise AgentError(f"{root} {problem}.")
    if not os.access(root, os.R_OK | os.X_OK):
        raise AgentError(f"{root} can't be read: permission denied.")
    walk = _Walk(root, _ignored_paths(root))
    files = walk.files_in("")
    _check_size(root, files)
    sources, paths = {}, set()
    for file in files:
        content = walk.read(file.path, whole=file.editable)
        if content is None:
            continue
        paths.add(file.path)
        if file.editable and (source := Source.of_file(file.path, content)):
            sources[file.path] = source
        elif file.editable and file.path.endswith(".py"):
            walk.notes.append(
                f"{file.path} can't be edited: it has NUL bytes, or isn't valid in its encoding."
            )
    data = walk.ignored_data()
    return Contents(
        Version(sources, frozenset(paths)),
        walk.secrets,
        tuple(data),
        tuple(walk.empty_folders),
        tuple(walk.node_modules),
        tuple(walk.too_large),
        tuple(walk.notes),
    )


@dataclass
class _Walk:
    """Walks a project without following links. A folder's path is empty or ends in a slash."""

    root: Path
    ignored: frozenset[str]
    deferred: list[str] = field(default_factory=list)  # ignored files and folders
    secrets: dict[str, frozenset[str]] = field(default_factory=dict)
    empty_folders: list[str] = field(default_factory=list)
    node_modules: list[str] = field(default_factory=list)
    too_large: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def files_in(self, folder: str) -> list[_File]:
        files = []
        for path, entry in self._entries(folder):
            if entry.is_dir(follow_symlinks=False):
                files += self._folder(f"{path}/")
            elif file := self._file(path, entry):
                files.append(file)
        if folder and not files:
            self.empty_folders.append(folder[:-1])
        return files

    def read(self, path: str, *, whole: bool = False, ignored: bool = False) -> bytes | None:
        """Returns a file's content or the start of it, or None if the file holds secrets."""
        file = self.root / path
        if file.is_symlink():
            return b""
        try:
            with file.open("rb") as opened:
                content = opened.read(-1 if whole else HEAD_BYTES)
        except OSError as error:
            raise AgentError(f"{file} can't be read: {error.strerror}.") from None
        if holds_secrets(path, content, ignored=ignored or path in self.ignored):
            self.secrets[path] = variables_set_by(path, content)
            return None
        return content

    def ignored_data(self) -> list[str]:
        """Returns the files that git ignores, smallest folder or file first, while they fit."""
        parts = {part: self._ignored_files(part) for part in self.deferred}
        kept: list[str] = []
        room = IGNORED_BYTES
        for part, sizes in sorted(parts.items(), key=lambda item: sum(item[1].values())):
            if len(kept) + len(sizes) > IGNORED_FILES or sum(sizes.values()) > room:
                self.too_large.append(part)
                self.notes.append(f"Left out {part}, which git ignores and is too large to copy.")
            else:
                kept += (path for path in sizes if self.read(path, ignored=True) is not None)
                room -= sum(sizes.values())
        left_out = tuple(self.too_large)
        self.empty_folders = [f for f in self.empty_folders if not f"{f}/".startswith(left_out)]
        return kept

    def _ignored_files(self, part: str) -> dict[str, int]:
        """Returns the size of each file under an ignored path, until there are too many to copy."""
        if not part.endswith("/"):
            return {part: (self.root / part).lstat().st_size}
        sizes: dict[str, int] = {}
        folders = [part]
        while folders and len(sizes) <= IGNORED_FILES:
            folder = folders.pop()
            self.empty_folders.append(folder[:-1])
            with suppress(OSError):
                for path, entry in self._entries(folder):
                    if entry.is_dir(follow_symlinks=False):
                        folders += [] if _is_generated(self.root / path) else [f"{path}/"]
                    elif os.access(entry, os.R_OK):
                        sizes[path] = entry.stat(follow_symlinks=False).st_size
        return sizes

    def _entries(self, folder: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """Yields the folders, files and links in a folder, or none if it lies too deep."""
        if folder.count("/") > limits.FOLDER_DEPTH:
            self.too_large.append(folder)
            self.notes.append(
                f"Left out what lies more than {limits.FOLDER_DEPTH} folders deep in {folder[:60]}…"
            )
            return
        with os.scandir(self.root / folder) as found:
            entries = sorted(found, key=lambda entry: entry.name)
        for entry in entries:
            if entry.name == "node_modules":
                self.node_modules.append(folder + entry.name)
            plain = entry.is_symlink() or entry.is_file() or entry.is_dir()
            if plain and entry.name not in NEVER_COPIED:
                yield folder + entry.name, entry

    def _folder(self, path: str) -> list[_File]:
        folder = self.root / path
        if _is_generated(folder):
            return []
        # A package may read its own version from its metadata.
        if path in self.ignored and not path.endswith(".egg-info/"):
            self._defer(path)
            return []
        if not os.access(folder, os.R_OK | os.X_OK):
            self.notes.append(f"Left out {path}, which can't be read.")
            return []
        files = self.files_in(path)
        size = sum(file.size for file in files)
        is_large = len(files) > limits.DATA_FOLDER_FILES or size > limits.DATA_BYTES
        if is_large and not any(_is_code(file.path) for file in files):
            self.too_large.append(path)
            self.notes.append(f"Left out {path}, which has no code and {_amount(files)}.")
            return []
        return files

    def _file(self, path: str, entry: os.DirEntry[str]) -> _File | None:
        ignored = path in self.ignored
        if ignored and not path.endswith(BUILT):
            if os.access(entry, os.R_OK):
                self._defer(path)
            return None
        if entry.is_symlink():
            return _File(path, 0, editable=False)
        size = entry.stat().st_size
        if size > limits.DATA_BYTES:
            self.too_large.append(path)
            self.notes.append(f"Left out {path}, which has {size >> 20:,} MiB.")
            return None
        if not os.access(entry, os.R_OK):
            self.notes.append(f"Left out {path}, which can't be read.")
            return None
        most = limits.EDITABLE_CODE_BYTES if _is_code(path) else limits.EDITABLE_TEXT_BYTES
        return _File(path, size, editable=size <= most and not ignored and path.isprintable())

    def _defer(self, path: str) -> None:
        if path.rstrip("/").rpartition("/")[2] not in TOOL_FILES:
            self.deferred.append(path)


def _is_generated(folder: Path) -> bool:
    """Returns whether the folder is a cache or a Python environment."""
    return os.path.lexists(folder / "CACHEDIR.TAG") or is_environment(folder)


def _is_code(path: str) -> bool:
    return path.rpartition(".")[2] in CODE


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


def _ignored_paths(folder: Path) -> frozenset[str]:
    """Asks git which relative paths it ignores. A folder's path ends in a slash.

    The `.gitignore` files count even outside a repository, provided that git is installed.
    """
    paths = _list_ignored(folder)
    if paths is None or "./" in paths:  # outside any repository, or wholly ignored by one
        with tempfile.TemporaryDirectory() as empty:
            git(Path(empty), "init", "--quiet", "--template=")
            paths = _list_ignored(folder, f"--git-dir={empty}/.git", "--work-tree=.")
    return frozenset(paths or ())


def _list_ignored(folder: Path, *options: str) -> list[str] | None:
    flags = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
    listing = git(folder, *options, "ls-files", *flags)
    return None if listing is None else [os.fsdecode(p) for p in listing.split(b"\0") if p]


def find_interpreter(folder: Path) -> Path:
    """Returns the Python of the project's environment, else the active one's, else Hotloop's."""
    found = (environment / "bin" / "python" for environment in _environments(folder))
    return next((python for python in found if os.access(python, os.X_OK)), Path(sys.executable))


def is_environment(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def _environments(folder: Path) -> Iterator[Path]:
    yield from filter(is_environment, (folder / name for name in USUAL_NAMES))
    yield from filter(is_environment, sorted(folder.iterdir()))
    # A package in a larger repository often shares the environment at its top.
    lineage = [folder, *folder.parents]
    top = next((n for n, above in enumerate(lineage) if os.path.lexists(above / ".git")), 0)
    for above in lineage[1 : top + 1]:
        yield from filter(is_environment, (above / name for name in USUAL_NAMES))
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if active := os.environ.get(variable):
            yield Path(active)
