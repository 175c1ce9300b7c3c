"""The tools that change files without a second request: `replace`, `rename`, `move`, `delete`."""

from agent.checks.syntax import syntax_problem
from agent.errors import AgentError
from agent.tools import showing
from agent.tools.work import PlannedStep, Work
from agent.workspace.code import moving
from agent.workspace.code.definitions import definitions
from agent.workspace.code.modules import importers_of
from agent.workspace.code.rename import rename as rename_in
from agent.workspace.version import Version, is_test


def replace(work: Work, path: str, old: str, new: str) -> str:
    """Replace an exact text that occurs once in a file. With an empty `old`, create the file."""
    path = showing.existing(work, path) if old else showing.plain(path)
    text = work.version.text(path)
    old, new = (piece.replace("\r\n", "\n") for piece in (old, new))
    if not old and text:
        raise AgentError(f"{path} exists already, so `old` must be a text in it.")
    if (count := text.count(old)) != 1:
        raise AgentError(f"That text occurs {count} times in {path}, and must occur once.")
    after = text.replace(old, new)
    if after == text and path in work.version:
        raise AgentError("`old` and `new` are the same.")
    if problem := syntax_problem(path, text, after):
        raise AgentError(f"{path} would no longer parse: {problem}. Nothing was changed.")
    return _make(work, work.version.with_text(path, after), "edit", f"Wrote {path}.")


def rename(work: Work, old: str, new: str) -> str:
    """Rename a function, class or variable in all code, tests and docs."""
    version = work.version
    paths = [path for path in version.files if not work.task.policy.path_problem(path, version)]
    return _make(work, rename_in(version, old, new, paths), "rename", f"Renamed {old} to {new}.")


def move(work: Work, path: str, to: str, names: list[str] = []) -> str:  # noqa: B006 (it is only read)
    """Move a file, or only the definitions in `names`, to another file. Imports are updated."""
    path, to = showing.existing(work, path), showing.plain(to)
    if problem := work.task.policy.path_problem(to, work.version):
        raise AgentError(problem)
    if names:
        names = list(dict.fromkeys(names))
        version = moving.move_definitions(work.version, path, names, to)
        return _make(work, version, "move", f"Moved {', '.join(names)} from {path} to {to}.")
    if stays(work, path):
        raise AgentError(f"The plan goes on to edit {path}. Give the `names` that are to leave it.")
    return _make(work, moving.move_file(work.version, path, to), "move", f"Moved {path} to {to}.")


def stays(work: Work, path: str) -> bool:
    """Returns whether the task names a part of the file, and the plan still edits the rest."""
    is_edited = any(step.tool == "edit" and step.path == path for step in work.steps)
    names = (found.name for found in definitions(path, work.version.text(path)))
    return is_edited and not work.task.names.isdisjoint(names)


def delete(work: Work, path: str) -> str:
    """Delete a whole file."""
    path = showing.existing(work, path)
    before, planned = work.version, {step.path for step in work.steps}
    work.change(before.without(path))
    work.finish_steps("delete", path)
    work.steps += [
        PlannedStep(f"Remove the import of {path}, which is gone, and its uses.", "edit", other)
        for other in importers_of(before, path)
        if other not in planned and not is_test(other)
        if not work.task.policy.path_problem(other, before)
    ]
    return showing.after_change(work, before, f"Deleted {path}.")


def _make(work: Work, version: Version, tool: str, summary: str) -> str:
    before = work.version
    work.change(version, mechanical=tool in ("rename", "move"))
    work.finish_steps(tool, *version.differences(before))
    return showing.after_change(work, before, summary)
