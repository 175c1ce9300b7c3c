"""Splits a stretch of time into the parts that a bar shows."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

from playground.telemetry.analysis.runs import PARTS
from playground.telemetry.models import RequestRecord, RunRecord
from playground.telemetry.recording.observations import Span

TITLES = {"prefill": "Reading", "decode": "Writing", "tests": "Testing", "cache": "KV cache"}


@dataclass(frozen=True)
class Piece:
    part: str
    ms: float
    share: float
    start: float = 0  # as a share too

    @property
    def title(self) -> str:
        return TITLES.get(self.part) or self.part.capitalize()


@dataclass(frozen=True)
class Row:
    attempt: int
    pieces: list[Piece]

    @property
    def ms(self) -> float:
        return sum(piece.ms for piece in self.pieces)


def split(elapsed_ms: float, times: Mapping[str, float | None]) -> list[Piece]:
    """Returns a piece for each part in `times`, and one named `other` for the time left over."""
    known = {part: ms or 0 for part, ms in times.items()}
    known["other"] = max(0, elapsed_ms - sum(known.values()))
    whole = sum(known.values()) or 1
    return [Piece(part, ms, ms / whole) for part, ms in known.items()]


def parts_of_request(record: RequestRecord) -> list[Piece]:
    times = {"queue": record.queue_ms, "prefill": record.first_token_ms, "decode": record.decode_ms}
    paused = {"interrupted": record.paused_ms} if record.paused_ms else {}
    return split(record.elapsed_ms, times | paused)


def parts_of_run(run: RunRecord) -> list[Piece]:
    return split(run.elapsed_ms, {part: getattr(run, f"{part}_ms") for part in PARTS})


def rows_of_run(run: RunRecord) -> list[Row]:
    """Returns a waterfall row for each reply, after a row for the time before the first reply."""
    spans = sorted((Span(*span) for span in run.spans), key=lambda span: span.attempt)
    whole = run.elapsed_ms or 1
    return [
        Row(attempt, [Piece(s.part, s.ms, s.ms / whole, s.start_ms / whole) for s in group])
        for attempt, group in groupby(spans, lambda span: span.attempt)
    ]
