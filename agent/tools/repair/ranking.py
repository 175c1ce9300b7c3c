"""Ranks the places that may be at fault, by tracebacks, executed lines and the task's words."""

import re
from collections import defaultdict
from collections.abc import Iterator

from agent import limits, syntax
from agent.checks.outcome import Failure, Outcome
from agent.edits.outline import Part, Place, locate, outline, part_at
from agent.task import Task
from agent.tools.repair.missing import missing_code
from agent.tools.repair.named import matching_places
from agent.workspace.source import split_lines
from agent.workspace.version import Version, is_test, is_test_setting

# What each clue is worth. Executed lines are worth from 0 to 1, as `Outcome.suspicion` says.
MISSING = 3.0
PLACEHOLDER = 1.0
RAISED = 0.6
CALLER = 0.3
NAMED_BY_TEST = 0.3
NEIGHBOUR = 0.5  # of the score of the function that leads to it

Clue = tuple[Place, float]


def rank(version: Version, outcome: Outcome, task: Task) -> list[Place]:
    """The likeliest first, each with its strongest clue as the reason."""
    failures = outcome.failures[: limits.FIRST_TESTS]
    executed = list(_executed(version, outcome))
    clues = [
        *executed,
        *_mean(failures, [list(_in_traceback(version, f, task)) for f in failures]),
        *_mean(failures, [list(_named_by(version, f, executed)) for f in failures]),
        *matching_places(version, task),
    ]
    scores = _totals([(place, worth) for place, worth in clues if may_edit(place, version, task)])
    leaders = list(scores.items())[: limits.PLACES]
    neighbours = _totals(list(_neighbours(version, leaders, failures)), best_only=True)
    places = list(_totals([*leaders, *neighbours.items()]))[: limits.PLACES]
    return sorted(places, key=lambda place: place.kind != "new")  # the others may need those


def may_edit(place: Place, version: Version, task: Task) -> bool:
    """The search never edits a test: it would soon find the edit that passes anything."""
    is_code = not is_test(place.path) and not is_test_setting(place.path)
    return is_code and not task.policy.path_problem(place.path, version)


def traceback_places(version: Version, failure: Failure, task: Task) -> list[Place]:
    """Those that may be edited, the innermost first."""
    places = (
        _place(frame.path, part, f"the traceback has its line {frame.line}")
        for frame in reversed(failure.frames)
        if (part := part_at(frame.path, version.text(frame.path), frame.line))
    )
    return [place for place in places if may_edit(place, version, task)]


def suspect_lines(version: Version, outcome: Outcome, path: str, part: Part) -> list[int]:
    """The part's lines of code, the likeliest first, and last the end of a function."""
    lines, span = split_lines(version.text(path)), part.lines
    if part.node:
        top = part.node.body[0]
        start = syntax.last_line(top) + 1 if syntax.docstring(part.node) else syntax.first_line(top)
        span = range(start, span.stop)
    raised = {f.line for failure in outcome.failures for f in failure.frames if f.path == path}
    suspicion = outcome.suspicion.get(path, {})
    code = [n for n in span if lines[n - 1].strip(" \t\n()[]{},:")[:1] not in ("", "#")]
    code.sort(key=lambda n: -suspicion.get(n, 0) - RAISED * (n in raised))
    returns = bool(code) and lines[max(code) - 1].startswith(f"{part.margin}    return")
    return [*code, span.stop] if part.node and not returns else code


def _totals(clues: list[Clue], *, best_only: bool = False) -> dict[Place, float]:
    totals: dict[Place, float] = {}
    for place, worth in sorted(clues, key=lambda clue: -clue[1]):  # the first key's reason stays
        totals[place] = totals.get(place, 0) + (0 if best_only and place in totals else worth)
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


def _mean(failures: tuple[Failure, ...], clues: list[list[Clue]]) -> Iterator[Clue]:
    """Half for showing in any failure, and half for the share of them."""
    flat = [clue for own in clues for clue in _totals(own, best_only=True).items()]
    yield from ((place, worth / 2) for place, worth in _totals(flat, best_only=True).items())
    yield from ((place, worth / 2 / len(failures)) for place, worth in flat)


def _executed(version: Version, outcome: Outcome) -> Iterator[Clue]:
    for path, suspicion in sorted(outcome.suspicion.items()):
        for part in outline(path, version.text(path)) if path in version else ():
            body = part.lines[part.node.body[0].lineno - part.lines.start :] if part.node else ()
            if score := max((suspicion.get(line, 0) for line in body), default=0):
                if part.is_stub:
                    yield _place(path, part, "it is a placeholder"), score * PLACEHOLDER
                yield _place(path, part, "the failing tests run it"), score


def _in_traceback(version: Version, failure: Failure, task: Task) -> Iterator[Clue]:
    if place := missing_code(failure, version, task):
        yield place, MISSING
    for depth, place in enumerate(traceback_places(version, failure, task)):
        yield place, CALLER if depth else RAISED


def _named_by(version: Version, failure: Failure, executed: list[Clue]) -> Iterator[Clue]:
    text = f"{failure.test} {failure.message} {_failing_lines(version, failure)}"
    for place, _ in executed:
        name = place.short_name.strip("_")
        if re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text):
            yield (
                Place(place.path, place.kind, place.name, "a failing test names it"),
                NAMED_BY_TEST,
            )
    # A stub with only a docstring runs no line, and nor does code that a test runs as a program.
    called = set(re.findall(r"(\w+)\(", text)) | set(re.findall(r"\btest_(\w+)", failure.test))
    for path in () if executed else version.editable:
        if path.endswith(".py") and any(f"def {name}(" in version.text(path) for name in called):
            for part in outline(path, version.text(path)):
                if part.node and part.short_name in called:
                    yield _place(path, part, "a failing test names it"), NAMED_BY_TEST


def _neighbours(
    version: Version, leaders: list[Clue], failures: tuple[Failure, ...]
) -> Iterator[Clue]:
    """Constants run only on import, so they are found through the code that reads them."""
    readers: dict[str, list[tuple[str, float]]] = defaultdict(list)
    for place, score in leaders:
        if place.kind == "function" and (part := locate(place, version.text(place.path))):
            readers[place.path].append((part.of(version.text(place.path)), score))
    tested = " ".join(_failing_lines(version, failure) for failure in failures)
    for path in version.editable if not leaders else ():
        if path.endswith(".py") and not is_test(path):
            readers[path].append((tested, NAMED_BY_TEST))
    for path, codes in readers.items():
        text = version.text(path)
        for block in (part for part in outline(path, text) if part.kind == "block"):
            assigned = set(re.findall(r"(?m)^\s*(\w+)\s*(?::[^=\n]+)?=", block.of(text)))
            for code, score in codes:
                if read := assigned.intersection(re.findall(r"\w+", code)):
                    yield _place(path, block, f"it sets {min(read)}"), NEIGHBOUR * score
        if len(codes) > 1 and text.count("\n") <= limits.SMALL_FILE_LINES:
            yield Place(path, "file", "", "the fault may span functions"), NEIGHBOUR * codes[0][1]


def _failing_lines(version: Version, failure: Failure) -> str:
    """Or the whole test, when it died without a traceback."""
    if not failure.frames:
        name = failure.test.partition("::")[2].partition("[")[0].replace("::", ".")
        text = version.text(failure.path)
        test = locate(Place(failure.path, "function", name), text)
        return test.of(text) if test else ""
    frames = (frame for frame in failure.frames if is_test(frame.path))
    return "".join("".join(split_lines(version.text(f.path))[f.line - 1 : f.line]) for f in frames)


def _place(path: str, part: Part, reason: str) -> Place:
    return Place(path, part.kind, part.name, reason)
