"""Moves a file or some of its definitions, and keeps the project's imports working."""

import posixpath
from collections.abc import Sequence

from agent.errors import AgentError
from agent.workspace.code import importers
from agent.workspace.code.extraction import extract
from agent.workspace.code.modules import dotted
from agent.workspace.code.trees import is_javascript, is_python
from agent.workspace.version import Version, is_inside


def move_file(version: Version, old: str, new: str) -> Version:
    """Returns the version with the file moved, and with what refers to it following."""
    _check_paths(version, old, new)
    if new in version:
        raise AgentError(f"{new} already exists. Choose another path, or delete that file first.")
    after = _with_packages(version.with_move(old, new), version, new)
    for path in version.files:
        place = new if path == old else path
        text = importers.follow_file(version, after, path, version.text(path), old, new)
        text = importers.follow_mentions(version, after, path, text, old, new)
        if text != version.text(path):
            _check_importable(new, path)
            after = after.with_text(place, text)
    return after


def move_definitions(version: Version, old: str, names: Sequence[str], new: str) -> Version:
    """Returns the version with top-level definitions moved to another file, which may be new."""
    _check_paths(version, old, new)
    if not any(is_kind(old) and is_kind(new) for is_kind in (is_python, is_javascript)):
        raise AgentError(
            "Definitions can be moved only between Python files, or between JavaScript or "
            "TypeScript files. Edit the two files instead."
        )
    if not names:
        raise AgentError("Name at least one definition to move.")
    _check_importable(new, old)
    return extract(_with_packages(version, version, new), old, names, new)


def _check_paths(version: Version, old: str, new: str) -> None:
    if old not in version:
        raise AgentError(f"There is no text file at {old}.")
    if not is_inside(new):
        raise AgentError(f"{new} is not a file's path inside the project.")
    if old == new:
        raise AgentError(f"The source and the destination are both {old}.")
    others = {*version.files, *version.paths} - version.deleted
    if any(path.startswith(f"{new}/") or new.startswith(f"{path}/") for path in others):
        raise AgentError(f"{new} is a folder, or lies under a file. Give a file's whole path.")
    if new in others and new not in version:
        raise AgentError(f"{new} already exists, and can't be changed.")


def _check_importable(new: str, importer: str) -> None:
    if is_python(new) and is_python(importer) and not dotted(new).split(".")[-1].isidentifier():
        raise AgentError(f"Python can't import {new}. Use letters, digits and underscores.")


def _with_packages(version: Version, before: Version, path: str) -> Version:
    """Gives an `__init__.py` to each new folder of a Python package on the way to `path`."""
    folder = ""
    for part in path.split("/")[:-1] if is_python(path) else ():
        is_in_package = bool(folder) and f"{folder}/__init__.py" in version
        folder = posixpath.join(folder, part)
        is_new = not any(other.startswith(f"{folder}/") for other in before.files)
        if is_in_package and is_new and f"{folder}/__init__.py" not in version:
            version = version.with_text(f"{folder}/__init__.py", "")
    return version
