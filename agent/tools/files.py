"""The tools that change files without a second request: `replace`, `rename`, `move`, `delete`."""

from agent.checks.syntax import syntax_problem
from agent.errors import AgentError
from agent.state import PlannedStep, RunState
from agent.tools import render
from agent.workspace.code import moving
from agent.workspace.code.definitions import definitions
from agent.workspace.code.modules import importers_of
from agent.workspace.code.rename import rename as rename_in
from agent.workspace.version import Version, is_test


def replace(state: RunState, path: str, old: str, new: str) -> str:
    """Replace an exact text that occurs once in a file. With an empty `old`, create the file."""
    path = render.existing(state, path) if old else render.plain(path)
    text = state.version.text(path)
    old, new = (piece.replace("\r\n", "\n") for piece in (old, new))
    if not old and text:
        raise AgentError(f"{path} exists already, so `old` must be a text in it.")
    if (count := text.count(old)) != 1:
        raise AgentError(f"That text occurs {count} times in {path}, and must occur once.")
    after = text.replace(old, new)
    if after == text and path in state.version:
        raise AgentError("`old` and `new` are the same.")
    if problem := syntax_problem(path, text, after):
        raise AgentError(f"{path} would no longer parse: {problem}. Nothing was changed.")
    return _apply(state, state.version.with_text(path, after), "edit", f"Wrote {path}.")


def rename(state: RunState, old: str, new: str) -> str:
    """Rename a function, class or variable in all code, tests and docs."""
    version = state.version
    paths = [path for path in version.files if not state.task.policy.path_problem(path, version)]
    return _apply(state, rename_in(version, old, new, paths), "rename", f"Renamed {old} to {new}.")


def move(state: RunState, path: str, to: str, names: list[str] = []) -> str:  # noqa: B006 (it is only read)
    """Move a file, or only the definitions in `names`, to another file. Imports are updated."""
    path, to = render.existing(state, path), render.plain(to)
    if problem := state.task.policy.path_problem(to, state.version):
        raise AgentError(problem)
    if names:
        names = list(dict.fromkeys(names))
        version = moving.move_definitions(state.version, path, names, to)
        return _apply(state, version, "move", f"Moved {', '.join(names)} from {path} to {to}.")
    if stays(state, path):
        raise AgentError(f"The plan goes on to edit {path}. Give the `names` that are to leave it.")
    return _apply(
        state, moving.move_file(state.version, path, to), "move", f"Moved {path} to {to}."
    )


def stays(state: RunState, path: str) -> bool:
    """Returns whether the task names a part of the file, and the plan still edits the rest."""
    is_edited = any(step.tool == "edit" and step.path == path for step in state.steps)
    names = (found.name for found in definitions(path, state.version.text(path)))
    return is_edited and not state.task.names.isdisjoint(names)


def delete(state: RunState, path: str) -> str:
    """Delete a whole file."""
    path = render.existing(state, path)
    before, planned = state.version, {step.path for step in state.steps}
    state.change(before.without(path))
    state.finish_steps("delete", path)
    state.steps += [
        PlannedStep(f"Remove the import of {path}, which is gone, and its uses.", "edit", other)
        for other in importers_of(before, path)
        if other not in planned and not is_test(other)
        if not state.task.policy.path_problem(other, before)
    ]
    return render.after_change(state, before, f"Deleted {path}.")


def _apply(state: RunState, version: Version, tool: str, summary: str) -> str:
    """Takes `version`, and ticks off the plan's `tool` step and its edits of those files."""
    before = state.version
    state.change(version, mechanical=tool in ("rename", "move"))
    state.finish_steps(tool, *version.differences(before))
    return render.after_change(state, before, summary)
