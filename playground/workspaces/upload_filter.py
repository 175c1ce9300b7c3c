"""Decides from names and sizes alone which files of an upload belong in a workspace."""

import re
import reprlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from playground import limits
from playground.errors import WorkspaceError
from playground.workspaces.store import check_size

SKIPPED = {
    name: reason
    for reason, names in {
        "version control": ".git .hg .svn",
        "an environment": ".venv .tox .nox .eggs node_modules",
        "a cache": "__pycache__ .pytest_cache .mypy_cache .ruff_cache .ipynb_checkpoints",
        "left by the operating system": "__MACOSX .DS_Store Thumbs.db desktop.ini",
    }.items()
    for name in names.split()
}
# Folders of these names are part of a project, unless they hold one of the marks of a whole one.
PROJECT_PARTS = re.compile(
    r"apps?|bin|cmd|docs?|include|internal|libs?|packages|pkg|scripts|sources?|src|tests?",
    re.IGNORECASE,
)
PROJECT_MARKS = (".git/", "Cargo.toml", "go.mod", "package.json", "pyproject.toml", "setup.py")
ENVIRONMENT_MARK = re.compile(r"(.+)/(?:pyvenv\.cfg|conda-meta/history)")
ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


@dataclass(frozen=True, slots=True)
class Entry:
    name: str  # as the archive or the browser spells it
    size: int
    is_link: bool = False


@dataclass(frozen=True)
class Skipped:
    path: str  # that of a folder ends in a slash
    reason: str
    files: int = 1


@dataclass(frozen=True)
class FilteredUpload:
    kept: dict[str, int]  # from each path in the workspace to its entry's index
    skipped: list[Skipped]
    folder: str  # the enclosing folder that was taken off, if there was one


def too_many_entries() -> WorkspaceError:
    message = f"This has more than {limits.UPLOAD_ENTRIES:,} files, which is the limit."
    return WorkspaceError("too_large", f"{message} Leave out .git and environments.")


def filter_upload(entries: Sequence[Entry], *, unwrap: bool) -> FilteredUpload:
    marks = (_plain(entry.name) for entry in entries if entry.name.endswith(("cfg", "history")))
    environments = {mark[1] for path in marks if (mark := ENVIRONMENT_MARK.fullmatch(path))}
    kept: dict[str, int] = {}
    skipped = Counter[tuple[str, str]]()
    for index, entry in enumerate(entries):
        path = _plain(entry.name)
        if why := _skipped_part(path, environments) or _skipped_file(path, entry):
            skipped[why] += 1
            continue
        if path in kept:
            skipped[path, "an earlier file of the same name"] += 1
        kept[path] = index
        check_size(len(kept), 0)
    check_size(len(kept), sum(entries[index].size for index in kept.values()))
    left_out = [path for path, why in skipped if why != SKIPPED["__MACOSX"]]
    folder = _enclosing_folder([*kept, *left_out]) if unwrap else ""
    return FilteredUpload(
        {path.removeprefix(folder): index for path, index in kept.items()},
        [Skipped(path.removeprefix(folder), why, n) for (path, why), n in sorted(skipped.items())],
        folder.rstrip("/"),
    )


def _plain(name: str) -> str:
    if len(name) > limits.UPLOAD_PATH_CHARACTERS:
        message = (
            f"The path {reprlib.repr(name)} is over {limits.UPLOAD_PATH_CHARACTERS:,} characters."
        )
        raise WorkspaceError("bad_path", f"{message} Nothing was imported.")
    path = name.replace("\\", "/")  # some Windows archivers write these
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if ABSOLUTE.match(path) or ".." in parts or not parts:
        message = f"The path {reprlib.repr(name)} leads out of the workspace."
        raise WorkspaceError("bad_path", f"{message} Nothing was imported.")
    return "/".join(parts)


def _skipped_part(path: str, environments: set[str]) -> tuple[str, str] | None:
    """Returns the outermost part of the path that is no part of a project, and why, or None."""
    # No workspace takes a deeper path, even once its enclosing folders are off.
    for part in islice(re.finditer(r"[^/]+", path), 2 * limits.PATH_PARTS):
        is_environment = environments and path[: part.end()] in environments
        if reason := SKIPPED[".venv"] if is_environment else SKIPPED.get(part[0]):
            return path[: part.end() + 1], reason
    return None


def _skipped_file(path: str, entry: Entry) -> tuple[str, str] | None:
    if path.rpartition("/")[2].startswith("._"):
        return path, SKIPPED["__MACOSX"]
    if not path.isprintable():
        return ascii(path)[1:-1], "its name has an unprintable character"
    if entry.is_link:
        return path, "a symbolic link"
    if entry.size > limits.IMPORTED_FILE_BYTES:
        return path, f"larger than {limits.IMPORTED_FILE_BYTES // limits.MIB} MiB"
    return None


def _enclosing_folder(paths: list[str]) -> str:
    """Returns the folder that only wraps the project, with its slash, or an empty string.

    A package stays, since its own imports need its name. So does a folder such as src/, and one
    that has anything beside it, if only .git/.
    """
    top, slash, _ = paths[0].partition("/") if paths else ("", "", "")
    folder = ""
    # More than once, because unpacking shop.zip on Windows makes shop/shop/.
    for _ in range(limits.PATH_PARTS):
        inner = f"{folder}{top}/"
        if not slash or not all(path.startswith(inner) for path in paths):
            break
        is_whole = any(inner + mark in paths for mark in PROJECT_MARKS)
        if f"{inner}__init__.py" in paths or (PROJECT_PARTS.fullmatch(top) and not is_whole):
            break
        folder = inner
    return folder
