"""Finds the renames and moves that a task spells out, which are made before the model plans.

Left to plan them, a small model rewrites each file by hand, and misses some.
"""

import json

from agent.state import RunState
from agent.workspace.code.definitions import definitions
from agent.workspace.version import Version, is_test
from inference.request import ToolCall


def mechanical_calls(state: RunState) -> list[ToolCall]:
    """Returns a tool call for each of the task's renames and moves that is unambiguous."""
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
