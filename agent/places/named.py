"""The places that a task names or describes."""

import math
import re
from collections import Counter, defaultdict

from agent import limits
from agent.places.outline import Part, Place, outline
from agent.task import Task, words_of
from agent.workspace.version import Version, is_test

NAMED = 1.5
DESCRIBED = 0.5  # at most

Match = tuple[Place, float]


def matching_places(version: Version, task: Task) -> list[Match]:
    """Parts of the project, by how well the task's words fit them. The best is first."""
    if task.only_asks_for_a_pass:
        return []
    files = named_files(version, task)
    described = _described(version, task, files)
    within = [place for place, _ in described if place.path in files or not files]
    marked = task.subjects & task.code_names
    named = _named(within, marked, task) or _named(within, task.subjects, task)
    matches = [
        (Place(place.path, place.kind, place.name, "the task names it"), NAMED + score)
        if place in named
        else (place, score)
        for place, score in described
        if score or place in named
    ]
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


def _described(version: Version, task: Task, files: list[str]) -> list[Match]:
    """A word counts for more the fewer parts have it, and twice in a part's own name."""
    shared: dict[Place, list[str]] = {}
    for path in _likely_files(version, task, files):
        for part in outline(path, version.text(path)):
            place = Place(path, part.kind, part.name, "it fits the task's words", guessed=True)
            shared[place] = _shared_words(part, version.text(path), task)
    counts = Counter(word for words in shared.values() for word in set(words))
    rarity = {word: math.log(1 + len(shared) / count) for word, count in counts.items()}
    most = 2 * sum(rarity.values()) or 1
    scores = (
        (
            place,
            DESCRIBED * (sum(map(rarity.__getitem__, words)) / most + (place.path in files)) / 2,
        )
        for place, words in shared.items()
    )
    return sorted(scores, key=lambda match: -match[1])


def _shared_words(part: Part, text: str, task: Task) -> list[str]:
    in_name = words_of(part.name if part.node else "") & task.words
    return [*in_name, *(in_name | (words_of(part.of(text)) & task.words))]


def _named(best_first: list[Place], names: frozenset[str], task: Task) -> set[Place]:
    """Among namesakes, those of a class that the task names, or else the best."""
    namesakes: dict[str, list[Place]] = defaultdict(list)
    for place in best_first:
        if place.kind == "function" and place.short_name in names:
            namesakes[place.short_name].append(place)
    named: set[Place] = set()
    for places in namesakes.values():
        owned = [place for place in places if place.owner.rpartition(".")[2] in task.names]
        plain = [place for place in places if not place.owner]
        named.update(owned or (places if task.sweeps else (plain or places)[:1]))
    return named


def _likely_files(version: Version, task: Task, named: list[str]) -> list[str]:
    def likeness(path: str) -> int:
        text = version.text(path)
        lowered = f"{path}\n{text}".lower()
        defines = len(task.subjects.intersection(re.findall(r"\b(?:def|class) (\w+)", text)))
        return len(task.words) * defines + sum(word in lowered for word in task.words)

    code = [path for path in version.editable if path.endswith(".py")]
    code = [path for path in code if task.edits_tests or not is_test(path)]
    likeliest = sorted(code, key=likeness, reverse=True)[: limits.FILES_SEARCHED]
    return list(dict.fromkeys([*named, *likeliest]))
