"""Asks which files a task concerns, before the conversation begins.

Among tools, a small model pads its plan with needless steps. Asked only this, it seldom does.
"""

from dataclasses import replace

from pydantic import BaseModel, ConfigDict, Field

from agent import limits, prompts
from agent.errors import PromptTooLong
from agent.task import DEFAULT_TASK
from agent.tools import showing
from agent.tools.own_test import test_file_for
from agent.tools.work import Work
from agent.workspace.code.definitions import definitions
from agent.workspace.code.trees import language_of
from agent.workspace.relevance import first_files, project_map, related_files
from agent.workspace.version import is_test
from inference.request import Message


class Scope(BaseModel):
    model_config = ConfigDict(extra="forbid")

    reason: str = Field(json_schema_extra={"maxLength": limits.INSTRUCTION_CHARACTERS})
    files: list[str] = Field(json_schema_extra={"minItems": 1, "maxItems": limits.SCOPE_FILES})


def find_scope(work: Work) -> None:
    """Sets the run's `scope` and `reason`. They only guide the first plan."""
    version, task, room = work.version, work.task, limits.OPENING_CHARACTERS
    if task.trusts_tests:
        failures = showing.tests(work.first.outcome)
        task = replace(task, text=f"{task.text or DEFAULT_TASK}\n{failures}")
    ranked = related_files(version, task)
    homes = _homes(work, ranked)
    if task.only_tests and (tests := _test_files(work, [*homes.values(), *ranked])):
        work.scope = tests
        return
    question = prompts.render(
        "scope",
        map=project_map(version, ranked, room, version.files),
        files=showing.fitting(version, first_files(version, task, ranked, room), room).values(),
        task=prompts.render(
            "follow_up", earlier=[t.task for t in work.earlier[-1:]], task=task.text
        ),
        homes=homes,
        is_bug=task.kind == "bug" or task.trusts_tests,
    )
    try:
        scope = work.model.ask_json([Message("user", question)], Scope, "where to work")
    except PromptTooLong:  # the conversation can be compacted, and does without
        return
    work.scope = _weighed(work, scope.files, homes)
    work.reason = scope.reason.strip()
    work.journal.step("plan", work.reason or "Where to work:", work.scope)


def _weighed(work: Work, guesses: list[str], homes: dict[str, str]) -> list[str]:
    """Returns the files that the user's words point to, and the model's if they look elsewhere."""
    version, task = work.version, work.task
    new = [
        path for path in task.paths if language_of(path) and _as_spelt(work, path) not in version
    ]
    pointed = _allowed(work, [*task.named_files(version), *new, *homes.values()])
    guessed = _allowed(work, [_as_spelt(work, showing.plain(path)) for path in guesses])
    guessed = [path for path in guessed if "test" in task.text.lower() or not is_test(path)]
    guessed = [path for path in guessed if path in version or _may_be_new(work, path)]
    if task.only_tests:
        return [path for path in guessed if is_test(path)]
    if pointed and (set(pointed) & set(guessed) or len(guessed) > limits.SCOPE_GUESSES):
        return pointed
    return list(dict.fromkeys([*guessed, *pointed])) if guessed else []


def _may_be_new(work: Work, path: str) -> bool:
    is_folder = any(other.startswith(f"{path}/") for other in work.version.files)
    return work.task.kind not in ("bug", "failing_tests") and not is_folder


def _allowed(work: Work, paths: list[str]) -> list[str]:
    policy = work.task.policy
    paths = [path for path in paths if not (work.task.trusts_tests and is_test(path))]
    return [path for path in dict.fromkeys(paths) if not policy.path_problem(path, work.version)]


def _as_spelt(work: Work, path: str) -> str:
    """Models often leave out a file's folder."""
    whole = work.version.ending_in(path)
    return whole[0] if len(whole) == 1 else path


def _homes(work: Work, ranked: list[str]) -> dict[str, str]:
    """Returns the file that defines each name in the task. The likeliest file wins."""
    return {
        name: path
        for path in reversed(ranked[: limits.FILES_SEARCHED])
        if not is_test(path)
        for found in definitions(path, work.version.text(path))
        if (name := found.name.rpartition(".")[2]) in work.task.code_names
        or (found.kind == "class" and name in work.task.names)
    }


def _test_files(work: Work, subjects: list[str]) -> list[str]:
    """Returns the test files that the task names, or else the one nearest to its subject."""
    if named := [_as_spelt(work, path) for path in work.task.paths if is_test(path)]:
        return _allowed(work, named)
    subject = next((path for path in subjects if not is_test(path)), None)
    if not subject:
        return []
    return _allowed(work, [path] if (path := test_file_for(work, subject)) else [])
