"""The places that a task names or describes."""

import math
import re
from collections import Counter
from collections.abc import Iterator

from agent import limits
from agent.places.outline import Part, Place, outline
from agent.task import Task, words_of
from agent.workspace.version import Version, is_inside, is_test, is_test_setting

NAMED = 1.5
DESCRIBED = 0.5  # at most
FILES_SEARCHED = 20
NEW_FILE_SUFFIXES = (".py", ".md", ".rst", ".txt", ".toml", ".yaml", ".yml", ".sh")
FIRST_FILE = "main.py"


def matching_places(version: Version, task: Task) -> list[tuple[Place, float]]:
    """Parts of the project's code, by how well the task's words fit them. The best is first."""
    if task.only_asks_for_a_pass:
        return []
    files = named_files(version, task)
    parts = [
        (path, part, words_of(f"{_own_name(part)} {part.of(version.text(path))}"))
        for path in _likely_files(version, task, files)
        for part in outline(path, version.text(path))
    ]
    counts = Counter(word for _, _, words in parts for word in words & task.words)
    rarity = {word: math.log(1 + len(parts) / count) for word, count in counts.items()}
    most = 2 * sum(rarity.values()) or 1
    matches = []
    for path, part, words in parts:
        shared = [*(words & task.words), *(words_of(_own_name(part)) & task.words)]
        score = DESCRIBED * (sum(rarity[word] for word in shared) / most + (path in files)) / 2
        if _is_named(part, task) and (path in files or not files):
            matches.append((Place(path, part.kind, part.name, "the task names it"), NAMED + score))
        elif score:
            matches.append((Place(path, part.kind, part.name, "it fits the task's words"), score))
    return sorted(matches, key=lambda match: -match[1])


def named_files(version: Version, task: Task) -> list[str]:
    """By their whole path or its end. Where that fits several, the shortest."""
    found = (
        min((p for p in version.editable if f"/{p}".endswith(f"/{name}")), key=len, default=None)
        for name in task.paths
    )
    return [path for path in dict.fromkeys(found) if path]


def off_limits(version: Version, task: Task) -> str | None:
    """A file that the task names and the agent may not edit, if it names no other."""
    known = (n for n in task.paths if any(f"/{p}".endswith(f"/{n}") for p in version.paths))
    return None if named_files(version, task) else next(known, None)


def task_steps(version: Version, task: Task) -> list[Place]:
    """Every place to edit, in order, for a task that no failing test points the way to."""
    matches = matching_places(version, task)
    steps = [] if task.edits_only_tests else _code_steps(version, task, matches)
    if task.edits_tests:
        subjects = [*(place.path for place in steps), *(place.path for place, _ in matches)]
        steps += _test_steps(version, task, subjects)
    return list(dict.fromkeys(steps))[: limits.TASK_STEPS]


def _code_steps(version: Version, task: Task, matches: list[tuple[Place, float]]) -> list[Place]:
    files = [path for path in named_files(version, task) if not is_test(path)]
    new_files = [path for path in _new_files(version, task) if not is_test(path)]
    named = [place for place, score in matches if score >= NAMED and not is_test(place.path)]
    named.sort(key=lambda place: task.text.find(place.name.rpartition(".")[2]))
    likely = [place for place, _ in matches if not is_test(place.path)]
    code = [path for path in version.editable if path.endswith(".py") and not is_test(path)]
    longest = sorted(code, key=lambda path: -len(version.text(path)))
    home = [*new_files, *files, *(place.path for place in likely), *longest, FIRST_FILE][0]

    steps = [Place(path, "new", "", "the task names it") for path in new_files]
    defined = {part.short_name for part in outline(home, version.text(home))}
    defined |= {place.name.rpartition(".")[2] for place in named}
    defined |= set(re.findall(r"(?m)^class (\w+)", version.text(home)))
    steps += [
        Place(home, "new", _with_owner(name, home, version, task), "the task asks for it")
        for name in task.new_names
        if home in version and name.rpartition(".")[2] not in defined
    ]
    if steps and not re.search(
        r"(?i)\b(?:and|then) (?:use|call|make|change|update|have)\b", task.text
    ):
        return steps  # any other name only describes the new code

    for path in files:
        if all(place.path != path for place in [*named, *steps]):
            own = [place for place in likely if place.path == path]
            named += own[:1] or [Place(path, "new", "", "the task names it")]
    if task.renames:
        named += _users(version, task, named, code)
    if not named and not steps:
        only_file = [Place(path, "new", "", "it is the only file") for path in code if not code[1:]]
        named = likely[:1] or only_file or ([] if code else [Place(home, "new", "", "it is new")])
    return steps + [_widened(version, place, task) for place in named]


def _test_steps(version: Version, task: Task, subjects: list[str]) -> list[Place]:
    named = [*named_files(version, task), *_new_files(version, task)]
    named = [path for path in named if is_test(path)]
    tests = [path for path in version.editable if is_test(path) and path.endswith(".py")]
    if not re.search(r"(?i)\b(?:add|write|create|with|extend)\b", task.text):
        users = _users(version, task, [], named or tests)
        return [_widened(version, place, task) for place in users] or [
            Place(path, "file", "", "the task names it") for path in named if path in version
        ]
    subject = next((path for path in subjects if not is_test(path)), None)
    if not named and subject:
        folder, _, name = subject.rpartition("/")
        own = [path for path in tests if path.rpartition("/")[2] == f"test_{name}"]
        folder = min(tests, key=len).rpartition("/")[0] if tests else folder
        named = own[:1] or [f"{folder}/test_{name}".lstrip("/")]
    return [Place(path, "new", "", "the task asks for tests") for path in named]


def _own_name(part: Part) -> str:
    return part.name if part.node else ""


def _is_named(part: Part, task: Task) -> bool:
    """A plain word such as `total` counts only in a task that marks no name as code."""
    owner = part.name.rpartition(".")[0]
    qualified = re.findall(rf"(\w+)\.{re.escape(part.short_name)}\b", task.text)
    if owner and any(name[0].isupper() for name in qualified):
        return owner.rpartition(".")[2] in qualified
    first_word = task.text.split()[0].lower()  # the verb, in "Add a docstring"
    plain = task.names - {first_word, first_word.title()}
    return part.node is not None and part.short_name in (task.code_names or plain)


def _likely_files(version: Version, task: Task, named: list[str]) -> list[str]:
    def likeness(path: str) -> int:
        text = version.text(path)
        lowered = f"{path}\n{text}".lower()
        defines = sum(f"def {name}(" in text for name in task.code_names or task.names)
        return len(task.words) * defines + sum(word in lowered for word in task.words)

    code = [
        p for p in version.editable if p.endswith(".py") and (task.edits_tests or not is_test(p))
    ]
    return list(dict.fromkeys([*named, *sorted(code, key=likeness, reverse=True)[:FILES_SEARCHED]]))


def _new_files(version: Version, task: Task) -> list[str]:
    """The user's own words name them, and they stay inside the project."""
    return [
        path
        for path in task.paths
        if path.endswith(NEW_FILE_SUFFIXES) and is_inside(path) and not is_test_setting(path)
        if not any(f"/{p}".endswith(f"/{path}") or path.startswith(f"{p}/") for p in version.paths)
    ]


def _with_owner(name: str, path: str, version: Version, task: Task) -> str:
    classes = re.findall(r"(?m)^class (\w+)", version.text(path))
    owners = [owner for owner in classes if owner in task.names] or classes[:1]
    return f"{owners[0]}.{name}" if owners and "method" in task.names and "." not in name else name


def _users(version: Version, task: Task, named: list[Place], paths: list[str]) -> Iterator[Place]:
    """The parts that mention a name which the task is about."""
    names = {place.name.rpartition(".")[2] for place in named} or task.code_names
    pattern = re.compile(rf"\b(?:{'|'.join(map(re.escape, sorted(names))) or '(?!)'})\b")
    for path in paths:
        text = version.text(path)
        for part in outline(path, text) if pattern.search(text) else ():
            if match := pattern.search(part.of(text)):
                yield Place(path, part.kind, part.name, f"it mentions {match[0]}")


def _widened(version: Version, place: Place, task: Task) -> Place:
    """A small file is edited whole, unless the task is about one function of it."""
    text = version.text(place.path)
    alone = place.reason == "the task names it" and place.kind == "function" and not task.may_remove
    if alone or not text.strip() or text.count("\n") > limits.SMALL_FILE_LINES:
        return place
    return Place(place.path, "file", "", place.reason)
