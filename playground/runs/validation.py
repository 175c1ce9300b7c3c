"""Refuses a task or files that no run could use, before anything is stored."""

from collections.abc import Iterator, Mapping

from agent.limits import MAX_TASK_CHARACTERS
from playground import limits
from playground.errors import RefusalError
from playground.workspaces.paths import brief, first_path_problem


def validate(task: str, test_command: str, files: Mapping[str, str]) -> None:
    if problem := next(_problems(task, test_command, files), None):
        raise RefusalError("invalid_request", problem)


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
        yield from _broken_characters(f"The file {brief.repr(path)}", text)


def _field_problems(name: str, text: str, most: int) -> Iterator[str]:
    if len(text) > most:
        yield f"{name} has {len(text):,} characters, and the limit is {most:,}."
    if "\0" in text:
        yield f"{name} has a NUL character in it."
    yield from _broken_characters(name, text)


def _broken_characters(name: str, text: str) -> Iterator[str]:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        yield f"{name} has half of a surrogate pair at character {error.start:,}."
