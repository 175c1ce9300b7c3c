"""Schedules the search's tries at each location: greedy ones first, then samples and repairs."""

import heapq
import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from agent import limits, syntax
from agent.checks.missing import missing_code
from agent.checks.outcome import TestRun
from agent.edits.outline import Location, Part, locate
from agent.task import Task
from agent.tools.repair.ranking import may_edit, rank, suspect_lines, traceback_locations

Method = Literal[
    "rewrite",  # the model sees the part and the failures, and writes the part again
    "line",  # it writes one line without seeing the old one, so it can't copy the mistake
    "body",  # it writes a function's body from the signature and the docstring alone
]


@dataclass(frozen=True)
class Attempt:
    base: TestRun  # the version to edit, and how its tests went
    location: Location
    method: Method = "rewrite"
    temperature: float = 0.0
    line: int | None = None  # the one to write, or for a rewrite, the one to point at
    column: int = 0  # the line is written from here on
    depth: int = 0  # the failed tries that it builds on
    note: str = ""  # tells the user of a change of course

    @property
    def may_be_repaired(self) -> bool:
        """Whether a later try can build on this one, so that the plan needs its verdict."""
        return self.method != "line" and self.depth < limits.REPAIR_DEPTH


class SearchPlan:
    """Ranks the suspect locations, and yields the tries to make at each."""

    def __init__(self, kept: TestRun, task: Task) -> None:
        self._kept = kept
        self._task = task
        self._repairable: tuple[Attempt, TestRun] | None = None
        self._disputed: set[tuple[Location, int | None]] = set()  # lines that the model changed
        self._rests_of_lines: deque[Attempt] = deque()
        self.locations = rank(kept.version, kept.outcome, task)

    def learn(self, failed: Attempt, tested: TestRun) -> None:
        """Makes a failed try the start of the next repair, since it may be nearly right."""
        if failed.may_be_repaired:
            self._repairable = failed, tested

    def disagreed(self, attempt: Attempt, column: int | None) -> None:
        """Records that a reply left the old line, and queues a try from `column` on."""
        # The reply may have left the line before its mistake, so the model is led past that word.
        self._disputed.add((attempt.location, attempt.line))
        if column:
            self._rests_of_lines.append(replace(attempt, column=column, note=""))

    def tries(self) -> Iterator[Attempt]:
        """Yields tries in rounds. The nth location gets one round for every n of the first."""
        rounds = [self._rounds(location) for location in self.locations]
        turns = [(number, number) for number in range(1, len(rounds) + 1)]
        while turns:
            due, number = heapq.heappop(turns)
            if (tries := next(rounds[number - 1], None)) is not None:
                yield from tries
                while self._rests_of_lines:
                    yield self._rests_of_lines.popleft()
                yield from self._repairs()
                heapq.heappush(turns, (due + number, number))

    def _rounds(self, location: Location) -> Iterator[list[Attempt]]:
        version, outcome = self._kept.version, self._kept.outcome
        part = locate(location, version.text(location.path))
        if part is None:
            return
        parses = location.path.endswith(".py") and syntax.tree_of(version.text(location.path))
        has_lines = parses and location.kind in ("function", "block")
        lines = suspect_lines(version, outcome, location.path, part) if has_lines else []
        lines = [] if part.is_stub else lines
        first = Attempt(self._kept, location, note=f"Turning to {location}.")
        rewrites = len(part.lines) <= limits.REWRITE_LINES
        if not rewrites and not lines:
            return
        batches = self._batches_of_lines(first, lines)
        if rewrites:
            yield [replace(first, note="") if location == self.locations[0] else first]
        for number, temperature in enumerate(itertools.cycle(limits.TEMPERATURES)):
            if lines:
                yield next(batches)
            if rewrites:
                suspect = lines[number % len(lines)] if lines else None
                note = f"Sampling other versions of {location}."
                sample = replace(first, temperature=temperature, line=suspect, note=note)
                blind = replace(first, method="body", temperature=temperature * bool(number))
                yield [sample, replace(blind, note="")] if _is_specified(part) else [sample]

    def _batches_of_lines(self, first: Attempt, lines: list[int]) -> Iterator[list[Attempt]]:
        """Yields greedy tries at every line, then samples, mostly at lines the model changed."""
        location = first.location
        note = f"Writing the lines of {location} afresh, one at a time."
        temperatures = itertools.chain([0.0], itertools.cycle(limits.TEMPERATURES))
        for sweep, temperature in enumerate(temperatures):
            disputed = [line for line in lines if (location, line) in self._disputed]
            chosen = disputed if disputed and sweep % limits.FULL_SWEEP_EVERY else lines
            for start in range(0, len(chosen), limits.LINES_PER_ROUND):
                batch = [
                    replace(first, method="line", temperature=temperature, line=line, note="")
                    for line in chosen[start : start + limits.LINES_PER_ROUND]
                ]
                yield [replace(batch[0], note=note), *batch[1:]]

    def _repairs(self) -> Iterator[Attempt]:
        """Yields tries where a failed try now fails, which is how one change spans files."""
        while self._repairable:
            (failed, tested), self._repairable = self._repairable, None
            location = self._source_of_failure(tested)
            if location is None and failed.temperature and not failed.depth:
                location = _as_written(failed.location, tested)
            elif location == failed.location and not failed.temperature:
                location = None  # the cheaper tries at this place come first
            if location and may_edit(location, tested.version, self._task):
                note = f"Repairing {location}, from that try's failure."
                yield Attempt(tested, location, depth=failed.depth + 1, note=note)

    def _source_of_failure(self, tested: TestRun) -> Location | None:
        for failure in tested.outcome.failures[:1]:
            wanted = missing_code(failure, tested.version, self._task)
            raised = traceback_locations(tested.version, failure, self._task)
            return wanted or next(iter(raised), None)
        return None


def _is_specified(part: Part) -> bool:
    """Returns whether a function's docstring could be enough to write its body from."""
    if part.node is None or (docstring := syntax.docstring(part.node)) is None:
        return False
    return part.lines.stop - syntax.last_line(docstring) <= limits.BLIND_BODY_LINES


def _as_written(location: Location, tested: TestRun) -> Location | None:
    """Returns an ordinary location for a "new" one, whose code a try has now written."""
    if location.kind != "new":
        return location
    text = tested.version.text(location.path)
    if locate(written := Location(location.path, "function", location.name), text):
        return written
    return Location(location.path, "file") if text.count("\n") <= limits.SMALL_FILE_LINES else None
