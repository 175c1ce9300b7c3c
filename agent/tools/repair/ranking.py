"""Ranks the locations that may be at fault, by tracebacks, executed lines and the task's words."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from agent import limits, syntax
from agent.checks.missing import missing_code
from agent.checks.outcome import Failure, SuiteOutcome
from agent.edits.outline import Location, Part, locate, outline, part_at
from agent.task import Task, words_of
from agent.workspace.relevance import related_files
from agent.workspace.source import split_lines
from agent.workspace.version import Version, is_test, is_test_setting

# What each clue is worth. Executed lines are worth from 0 to 1, as `SuiteOutcome.suspicion` says.
MISSING = 3.0
PLACEHOLDER = 1.0
RAISED = 0.6
CALLER = 0.3
NAMED_BY_TEST = 0.3
NAMED_BY_TASK = 1.5
DESCRIBED_BY_TASK = 0.5  # at most
NEIGHBOUR = 0.5  # of the score of the function that leads to it

Clue = tuple[Location, float]


def rank(version: Version, outcome: SuiteOutcome, task: Task) -> list[Location]:
    """Returns suspect locations, the likeliest first, each with its best clue as its reason."""
    failures = outcome.failures[: limits.FIRST_TESTS]
    executed = list(_executed(version, outcome))
    clues = [
        *executed,
        *_mean(failures, [list(_in_traceback(version, f, task)) for f in failures]),
        *_mean(failures, [list(_named_by(version, f, executed)) for f in failures]),
        *_matching_task(version, task),
    ]
    scores = _totals([(at, worth) for at, worth in clues if may_edit(at, version, task)])
    leaders = list(scores.items())[: limits.LOCATIONS]
    neighbours = _totals(list(_neighbours(version, leaders, failures)), best_only=True)
    locations = list(_totals([*leaders, *neighbours.items()]))[: limits.LOCATIONS]
    return sorted(locations, key=lambda at: at.kind != "new")  # the others may need new code


def may_edit(location: Location, version: Version, task: Task) -> bool:
    """Returns whether the search may edit there. It never edits a test, as it would soon cheat."""
    is_code = not is_test(location.path) and not is_test_setting(location.path)
    return is_code and not task.policy.path_problem(location.path, version)


def traceback_locations(version: Version, failure: Failure, task: Task) -> list[Location]:
    """Returns the locations in a failure's traceback that may be edited, the innermost first."""
    locations = (
        _location(frame.path, part, f"the traceback has its line {frame.line}")
        for frame in reversed(failure.frames)
        if (part := part_at(frame.path, version.text(frame.path), frame.line))
    )
    return [location for location in locations if may_edit(location, version, task)]


def suspect_lines(version: Version, outcome: SuiteOutcome, path: str, part: Part) -> list[int]:
    """Returns a part's lines of code, the likeliest first, and last the end of a function."""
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


def _totals(clues: list[Clue], *, best_only: bool = False) -> dict[Location, float]:
    totals: dict[Location, float] = {}
    for location, worth in sorted(clues, key=lambda clue: -clue[1]):  # the first key's reason stays
        if not (best_only and location in totals):
            totals[location] = totals.get(location, 0) + worth
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


def _mean(failures: tuple[Failure, ...], clues: list[list[Clue]]) -> Iterator[Clue]:
    """Yields each clue's worth: half for being in any failure, and half by its share of them."""
    flat = [clue for own in clues for clue in _totals(own, best_only=True).items()]
    yield from ((location, worth / 2) for location, worth in _totals(flat, best_only=True).items())
    yield from ((location, worth / 2 / len(failures)) for location, worth in flat)


def _executed(version: Version, outcome: SuiteOutcome) -> Iterator[Clue]:
    for path, suspicion in sorted(outcome.suspicion.items()):
        for part in outline(path, version.text(path)) if path in version else ():
            body = part.lines[part.node.body[0].lineno - part.lines.start :] if part.node else ()
            if score := max((suspicion.get(line, 0) for line in body), default=0):
                if part.is_stub:
                    yield _location(path, part, "it is a placeholder"), score * PLACEHOLDER
                yield _location(path, part, "the failing tests run it"), score


def _in_traceback(version: Version, failure: Failure, task: Task) -> Iterator[Clue]:
    if location := missing_code(failure, version, task):
        yield location, MISSING
    for depth, location in enumerate(traceback_locations(version, failure, task)):
        yield location, CALLER if depth else RAISED


def _named_by(version: Version, failure: Failure, executed: list[Clue]) -> Iterator[Clue]:
    text = f"{failure.test} {failure.message} {_failing_lines(version, failure)}"
    for location, _ in executed:
        name = location.short_name.strip("_")
        if re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text):
            yield replace(location, reason="a failing test names it"), NAMED_BY_TEST
    # A stub with only a docstring runs no line, and nor does code that a test runs as a program.
    called = set(re.findall(r"(\w+)\(", text)) | set(re.findall(r"\btest_(\w+)", failure.test))
    for path in () if executed else version.editable:
        if path.endswith(".py") and any(f"def {name}(" in version.text(path) for name in called):
            for part in outline(path, version.text(path)):
                if part.node and part.short_name in called:
                    yield _location(path, part, "a failing test names it"), NAMED_BY_TEST


def _neighbours(
    version: Version, leaders: list[Clue], failures: tuple[Failure, ...]
) -> Iterator[Clue]:
    """Yields the constants that suspect code reads, which no test runs except on import."""
    readers: dict[str, list[tuple[str, float]]] = defaultdict(list)
    for location, score in leaders:
        if location.kind == "function" and (part := locate(location, version.text(location.path))):
            readers[location.path].append((part.of(version.text(location.path)), score))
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
                    yield _location(path, block, f"it sets {min(read)}"), NEIGHBOUR * score
        if len(codes) > 1 and text.count("\n") <= limits.SMALL_FILE_LINES:
            whole = Location(path, "file", "", "the fault may span functions")
            yield whole, NEIGHBOUR * codes[0][1]


def _failing_lines(version: Version, failure: Failure) -> str:
    """Returns the test's lines in the traceback, or the whole test if it died without one."""
    if not failure.frames:
        name = failure.test.partition("::")[2].partition("[")[0].replace("::", ".")
        text = version.text(failure.path)
        test = locate(Location(failure.path, "function", name), text)
        return test.of(text) if test else ""
    frames = (frame for frame in failure.frames if is_test(frame.path))
    return "".join("".join(split_lines(version.text(f.path))[f.line - 1 : f.line]) for f in frames)


def _location(path: str, part: Part, reason: str) -> Location:
    return Location(path, part.kind, part.name, reason)


def _matching_task(version: Version, task: Task) -> Iterator[tuple[Location, float]]:
    """Yields the Python functions that share words with the task, each with its worth as a clue."""
    for path in related_files(version, task)[: limits.FILES_SEARCHED] if task.text else ():
        text = version.text(path)
        for part in (part for part in outline(path, text) if part.node):
            if part.short_name in task.names:
                yield Location(path, part.kind, part.name, "the task names it"), NAMED_BY_TASK
            elif shared := words_of(part.of(text)) & task.words:
                location = Location(path, part.kind, part.name, "it fits the task's words")
                yield location, DESCRIBED_BY_TASK * len(shared) / len(task.words)
