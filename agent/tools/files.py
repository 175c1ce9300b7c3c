"""The tools that change files without a second request: `replace`, `rename`, `move`, `delete`."""

import json

from agent.checks.syntax import syntax_problem
from agent.errors import AgentError
from agent.state import PlannedStep, RunState
from agent.tools import render
from agent.workspace.code import moving
from agent.workspace.code.definitions import definitions
from agent.workspace.code.modules import importers_of
from agent.workspace.code.rename import rename as rename_in
from agent.workspace.version import Version, is_test
from inference.request import ToolCall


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


def mechanical_calls(state: RunState) -> list[ToolCall]:
    """Returns a tool call for each of the task's renames and moves that is unambiguous.

    They are made before the model plans: a small one rewrites each file by hand, and misses some.
    """
    version, task = state.version, state.task
    calls: list[tuple[str, dict[str, object]]] = []
    leaving: dict[tuple[str, str], list[str]] = {}  # definitions, by their old and new file
    for old, new in task.renamed_or_moved:
        homes = _homes(old, version)
        if new not in task.paths or ("/" not in new and _suffix(new) not in _suffixes(version)):
            if len(homes) == 1 and new.rpartition(".")[2].isidentifier():
                calls.append(("rename", {"old": old, "new": new.rpartition(".")[2]}))
        elif len(files := version.ending_in(old)) == 1:
            if _suffix(old) == _suffix(new) and (to := _beside(files[0], new)) not in version:
                calls.append(("move", {"path": files[0], "to": to}))
        elif len(homes) == 1 and _suffix(homes[0]) == _suffix(new):
            targets = version.ending_in(new) or [_beside(homes[0], new)]
            if len(targets) == 1 and targets != homes:
                leaving.setdefault((homes[0], targets[0]), []).append(old)
    staying = [path for path, _ in leaving]  # a file that only gives up some of its definitions
    calls = [call for call in calls if call[1].get("path") not in staying]
    calls += [("move", {"path": p, "to": to, "names": names}) for (p, to), names in leaving.items()]
    return [ToolCall("", name, json.dumps(arguments)) for name, arguments in calls]


def _homes(name: str, version: Version) -> list[str]:
    """Returns the path of each definition with that name, tests aside."""
    own = name.rpartition(".")[2]
    return [
        path
        for path in version.files
        if not is_test(path) and own in version.text(path)
        for found in definitions(path, version.text(path))
        if f".{found.name}".endswith(f".{name}")
    ]


def _beside(path: str, new: str) -> str:
    """Returns `new` as a whole path. A bare file name goes in the folder of `path`."""
    return new if "/" in new else f"{path.rpartition('/')[0]}/{new}".removeprefix("/")


def _suffix(path: str) -> str:
    return path.rpartition(".")[2]


def _suffixes(version: Version) -> set[str]:
    return set(map(_suffix, version.files))
