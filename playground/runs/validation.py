"""Refuses a task or files that no run could use, before anything is stored."""

import reprlib
from collections.abc import Collection, Iterator, Mapping

from agent.limits import MAX_TASK_CHARACTERS
from agent.workspace.version import is_inside
from playground import limits
from playground.runs.errors import RunRefusedError

_brief = reprlib.Repr()
_brief.maxstring = 100


def validate(task: str, test_command: str, files: Mapping[str, str]) -> None:
    if problem := next(_problems(task, test_command, files), None):
        raise RunRefusedError("invalid_request", problem)


def first_path_problem(paths: Collection[str]) -> str | None:
    """Why these can't be the files of one project, if they can't."""
    for path in paths:
        for problem in _path_problems(path, paths):
            return f"The path {_brief.repr(path)} {problem}"
    return None


def _problems(task: str, test_command: str, files: Mapping[str, str]) -> Iterator[str]:
    yield from _field_problems("task", task, MAX_TASK_CHARACTERS)
    yield from _field_problems("test_command", test_command, limits.TEST_COMMAND_CHARACTERS)
    if not (files or task.strip()):
        yield "This run has neither a task nor files. Give it one or both."
    if len(files) > limits.RUN_FILES:
        yield f"This run has {len(files):,} files, and the limit is {limits.RUN_FILES:,}."
    if problem := first_path_problem(files):
        yield problem
    for path, text in files.items():
        yield from _broken_characters(f"The file {_brief.repr(path)}", text)


def _field_problems(name: str, text: str, most: int) -> Iterator[str]:
    if len(text) > most:
        yield f"{name} has {len(text):,} characters, and the limit is {most:,}."
    if "\0" in text:
        yield f"{name} has a NUL character in it."
    yield from _broken_characters(name, text)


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
            yield f"lies inside {_brief.repr(folder)}, which is a file."


def _broken_characters(name: str, text: str) -> Iterator[str]:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        yield f"{name} has half of a surrogate pair at character {error.start:,}."
