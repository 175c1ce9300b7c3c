"""Checks that paths can be those of one project's files, and shortens them for messages."""

import reprlib
from collections.abc import Collection, Iterator, Sequence

from agent.workspace.version import is_inside
from playground import limits

NAMES_LISTED = 5

brief = reprlib.Repr()
brief.maxstring = 100


def list_briefly(names: Sequence[str]) -> str:
    more = len(names) - NAMES_LISTED
    return ", ".join(names[:NAMES_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def first_path_problem(paths: Collection[str]) -> str | None:
    """Returns why these paths can't be the files of one project, or None if they can."""
    for path in paths:
        for problem in _path_problems(path, paths):
            return f"The path {brief.repr(path)} {problem}"
    return None


def _path_problems(path: str, files: Collection[str]) -> Iterator[str]:
    if (size := len(path.encode(errors="replace"))) > limits.PATH_BYTES:
        yield f"has {size:,} bytes, and the limit is {limits.PATH_BYTES:,}."
    if not is_inside(path):
        yield (
            "is not a plain relative path like pkg/a.py. It may have no empty part, no part named "
            "., .. or .git, no backslash and no unprintable character."
        )
    parts = path.split("/")
    if any(len(part.encode()) > limits.NAME_BYTES for part in parts):
        yield f"has a name of more than {limits.NAME_BYTES} bytes in it."
    if len(parts) > limits.PATH_PARTS:
        yield f"has {len(parts)} parts, and the limit is {limits.PATH_PARTS}."
    for depth in range(1, len(parts)):
        if (folder := "/".join(parts[:depth])) in files:
            yield f"lies inside {brief.repr(folder)}, which is a file."
