"""A plan, and the order in which its tries are made: greedy first, then samples and repairs."""

import heapq
import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from agent import limits, syntax
from agent.checks.outcome import Trial
from agent.edits.outline import Part, Place, locate
from agent.task import Task
from agent.tools.repair.missing import missing_code
from agent.tools.repair.ranking import may_edit, rank, suspect_lines, traceback_places

Method = Literal[
    "rewrite",  # the model sees the part and the failures, and writes the part again
    "line",  # it writes one line without seeing the old one, so it can't copy the mistake
    "body",  # it writes a function's body from the signature and the docstring alone
]


@dataclass(frozen=True)
class Try:
    base: Trial  # the version to edit, and how its tests went
    place: Place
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


class Plan:
    """The suspect places, and the tries at each."""

    def __init__(self, kept: Trial, task: Task) -> None:
        self._kept = kept
        self._task = task
        self._repairable: tuple[Try, Trial] | None = None
        self._disputed: set[tuple[Place, int | None]] = set()  # the model wrote another line there
        self._rests_of_lines: deque[Try] = deque()
        self.places = rank(kept.version, kept.outcome, task)

    def learn(self, failed: Try, trial: Trial) -> None:
        """A try that failed may be nearly right, so the next repair starts from it."""
        if failed.may_be_repaired:
            self._repairable = failed, trial

    def disagreed(self, attempt: Try, column: int | None) -> None:
        """The model left the old line, perhaps before its mistake. So it is led on past there."""
        self._disputed.add((attempt.place, attempt.line))
        if column:
            self._rests_of_lines.append(replace(attempt, column=column, note=""))

    def tries(self) -> Iterator[Try]:
        """The nth suspect gets a round for every n of the first one's."""
        rounds = [self._rounds(place) for place in self.places]
        turns = [(number, number) for number in range(1, len(rounds) + 1)]
        while turns:
            due, number = heapq.heappop(turns)
            if (tries := next(rounds[number - 1], None)) is not None:
                yield from tries
                while self._rests_of_lines:
                    yield self._rests_of_lines.popleft()
                yield from self._repairs()
                heapq.heappush(turns, (due + number, number))

    def _rounds(self, place: Place) -> Iterator[list[Try]]:
        version, outcome = self._kept.version, self._kept.outcome
        part = locate(place, version.text(place.path))
        if part is None:
            return
        parses = place.path.endswith(".py") and syntax.tree_of(version.text(place.path))
        has_lines = parses and place.kind in ("function", "block")
        lines = suspect_lines(version, outcome, place.path, part) if has_lines else []
        lines = [] if part.is_stub else lines
        first = Try(self._kept, place, note=f"Turning to {place}.")
        rewrites = len(part.lines) <= limits.REWRITE_LINES
        if not rewrites and not lines:
            return
        batches = self._batches_of_lines(first, lines)
        if rewrites:
            yield [replace(first, note="") if place == self.places[0] else first]
        for number, temperature in enumerate(itertools.cycle(limits.TEMPERATURES)):
            if lines:
                yield next(batches)
            if rewrites:
                suspect = lines[number % len(lines)] if lines else None
                note = f"Sampling other versions of {place}."
                sample = replace(first, temperature=temperature, line=suspect, note=note)
                blind = replace(first, method="body", temperature=temperature * bool(number))
                yield [sample, replace(blind, note="")] if _is_specified(part) else [sample]

    def _batches_of_lines(self, first: Try, lines: list[int]) -> Iterator[list[Try]]:
        """Every line greedily. Samples then go mostly to those that the model disagreed with."""
        place = first.place
        note = f"Writing the lines of {place} afresh, one at a time."
        temperatures = itertools.chain([0.0], itertools.cycle(limits.TEMPERATURES))
        for sweep, temperature in enumerate(temperatures):
            disputed = [line for line in lines if (place, line) in self._disputed]
            chosen = disputed if disputed and sweep % limits.FULL_SWEEP_EVERY else lines
            for start in range(0, len(chosen), limits.LINES_PER_ROUND):
                batch = [
                    replace(first, method="line", temperature=temperature, line=line, note="")
                    for line in chosen[start : start + limits.LINES_PER_ROUND]
                ]
                yield [replace(batch[0], note=note), *batch[1:]]

    def _repairs(self) -> Iterator[Try]:
        """Follows a failure to where it now arises, which is how one change spans several files."""
        while self._repairable:
            (failed, trial), self._repairable = self._repairable, None
            place = self._source_of_failure(trial)
            if place is None and failed.temperature and not failed.depth:
                place = _as_written(failed.place, trial)
            elif place == failed.place and not failed.temperature:
                place = None  # the cheaper tries at this place come first
            if place and may_edit(place, trial.version, self._task):
                note = f"Repairing {place}, from that try's failure."
                yield Try(trial, place, depth=failed.depth + 1, note=note)

    def _source_of_failure(self, trial: Trial) -> Place | None:
        for failure in trial.outcome.failures[:1]:
            wanted = missing_code(failure, trial.version, self._task)
            return wanted or next(iter(traceback_places(trial.version, failure, self._task)), None)
        return None


def _is_specified(part: Part) -> bool:
    """Whether the docstring could be enough to write the body from."""
    if part.node is None or (docstring := syntax.docstring(part.node)) is None:
        return False
    return part.lines.stop - syntax.last_line(docstring) <= limits.BLIND_BODY_LINES


def _as_written(place: Place, trial: Trial) -> Place | None:
    """A new part has become an ordinary one."""
    if place.kind != "new":
        return place
    text = trial.version.text(place.path)
    if locate(written := Place(place.path, "function", place.name), text):
        return written
    return Place(place.path, "file") if text.count("\n") <= limits.SMALL_FILE_LINES else None
