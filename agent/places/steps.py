"""The places to edit for a task that no failing test points the way to."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from agent import limits
from agent.places.named import matching_places, named_files
from agent.places.outline import Place, locate, outline
from agent.task import Task
from agent.workspace.version import Version, is_inside, is_test, is_test_setting

NEW_FILE_SUFFIXES = (".py", ".md", ".rst", ".txt", ".toml", ".yaml", ".yml", ".sh")
FIRST_FILE = "main.py"


def task_steps(version: Version, task: Task) -> list[Place]:
    """In the order in which to edit them: new code, changed code, and then tests."""
    matches = [place for place, _ in matching_places(version, task) if not is_test(place.path)]
    steps = []
    if not task.edits_only_tests:
        steps = _new_code(version, task, matches)
        # Otherwise, any other name in the task only describes the new code.
        if not steps or task.goes_on:
            changed = _changed_code(version, task, matches, steps)
            steps += [_widened(version, place, task) for place in changed]
    if task.edits_tests:
        steps += _tests(version, task, [*steps, *matches])
    return list(dict.fromkeys(steps))


def untouched(steps: Iterable[Place], before: Version, after: Version) -> list[Place]:
    def text_of(place: Place, version: Version) -> str | None:
        text = version.text(place.path)
        part = locate(place, text)
        return part.of(text) if part and place.kind != "new" else text

    return [place for place in steps if text_of(place, before) == text_of(place, after)]


def _new_code(version: Version, task: Task, matches: list[Place]) -> list[Place]:
    if files := [path for path in _new_files(version, task) if not is_test(path)]:
        return [Place(path, "new", "", "the task names it") for path in files]
    code = sorted(_code_files(version), key=lambda path: -len(version.text(path)))
    named = [path for path in named_files(version, task) if not is_test(path)]
    if not code and not named:
        return [Place(FIRST_FILE, "new", "", "there is no code yet")]
    classes = [path for path in code if task.names.intersection(_classes(version, path))]
    home = [*named, *classes, *(place.path for place in matches), *code][0]
    names = (_with_owner(name, _classes(version, home), task) for name in task.new_names)
    defined = {part.name for part in outline(home, version.text(home))}
    defined |= {*_classes(version, home)}
    if "method" not in task.names:
        defined |= {place.short_name for place in matches if not place.guessed}
    return [Place(home, "new", n, "the task asks for it") for n in names if n not in defined]


def _changed_code(
    version: Version, task: Task, matches: list[Place], new: list[Place]
) -> list[Place]:
    places = [place for place in matches if not place.guessed]
    places.sort(key=lambda place: task.text.find(place.short_name))
    code = _code_files(version)
    if task.renames:
        places += _users(version, {place.short_name for place in places} or task.code_names, code)
    for path in named_files(version, task):
        if not is_test(path) and all(place.path != path for place in [*places, *new]):
            places += _within(version, path, task, matches)
    if places or new:
        return places
    only = [Place(path, "new", "", "it is the only file", guessed=True) for path in code]
    return matches[:1] or (only if len(only) == 1 else [])


def _within(version: Version, path: str, task: Task, matches: list[Place]) -> list[Place]:
    """What to edit in a file, when the task names nothing in it."""
    if task.sweeps:
        parts = outline(path, version.text(path))
        wanted = [part for part in parts if part.node] or parts
        return [Place(path, part.kind, part.name, "the task covers its file") for part in wanted]
    best = [replace(place, guessed=False) for place in matches if place.path == path]
    return best[:1] or [Place(path, "new", "", "the task names it")]


def _tests(version: Version, task: Task, subjects: list[Place]) -> list[Place]:
    files = [
        path for path in (*named_files(version, task), *_new_files(version, task)) if is_test(path)
    ]
    tests = [path for path in version.editable if is_test(path) and path.endswith(".py")]
    if not task.adds_tests:
        users = list(_users(version, task.subjects, files or tests))
        users = users or [p for path in files for p in _within(version, path, task, [])]
        return [_widened(version, place, task) for place in users]
    if subjects and not files:
        folder, _, name = subjects[0].path.rpartition("/")
        own = [path for path in tests if path.rpartition("/")[2] == f"test_{name}"]
        folder = min(tests, key=len).rpartition("/")[0] if tests else folder
        files = own[:1] or [f"{folder}/test_{name}".lstrip("/")]
    return [Place(path, "new", "", "the task asks for tests") for path in files]


def _widened(version: Version, place: Place, task: Task) -> Place:
    """A small file is edited whole, unless the task is about one function of it."""
    text = version.text(place.path)
    alone = place.kind == "function" and place.short_name in task.subjects and not task.may_remove
    if alone or not text.strip() or text.count("\n") > limits.SMALL_FILE_LINES:
        return place
    return replace(place, kind="file", name="")


def _users(version: Version, names: Iterable[str], paths: list[str]) -> Iterator[Place]:
    pattern = re.compile(rf"\b(?:{'|'.join(map(re.escape, sorted(names))) or '(?!)'})\b")
    for path in paths:
        text = version.text(path)
        for part in outline(path, text) if pattern.search(text) else ():
            if match := pattern.search(part.of(text)):
                yield Place(path, part.kind, part.name, f"it mentions {match[0]}")


def _new_files(version: Version, task: Task) -> list[str]:
    """The user's own words name them, and they stay inside the project."""
    return [
        path
        for path in task.paths
        if path.endswith(NEW_FILE_SUFFIXES) and is_inside(path) and not is_test_setting(path)
        if not any(f"/{p}".endswith(f"/{path}") or path.startswith(f"{p}/") for p in version.paths)
    ]


def _code_files(version: Version) -> list[str]:
    return [path for path in version.editable if path.endswith(".py") and not is_test(path)]


def _classes(version: Version, path: str) -> list[str]:
    return re.findall(r"(?m)^class (\w+)", version.text(path))


def _with_owner(name: str, classes: list[str], task: Task) -> str:
    owners = [owner for owner in classes if owner in task.names] or classes[:1]
    return f"{owners[0]}.{name}" if owners and "method" in task.names and "." not in name else name
