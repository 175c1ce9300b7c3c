"""Holds requests, runs and feedback in memory until they are stored. It doesn't need Django."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, NamedTuple
from uuid import UUID

from inference.events import Done, Failed

Part = Literal["queue", "prefill", "decode", "tests"]


@dataclass
class ObservedRequest:
    id: str
    owner: str
    front: str
    kind: str
    run_id: UUID | None
    user_agent: str = ""
    tools: dict[int, str] | None = None  # by its place, each call's name, if tools were offered
    began: float = field(default_factory=time.monotonic)
    tokens: int = 0  # that have arrived, which is all that a failed request tells
    last: Done | Failed | None = None
    left: bool = False
    accepted: bool | None = None
    setup: dict[str, str] = field(default_factory=dict)  # the worker's, for a failed request
    ended: datetime | None = None
    elapsed_ms: float = 0.0

    def finish(self) -> None:
        self.ended = datetime.now(UTC)
        self.elapsed_ms = round((time.monotonic() - self.began) * 1000, 3)


class Span(NamedTuple):
    part: Part
    attempt: int
    start_ms: float
    ms: float


@dataclass(frozen=True)
class ObservedRun:
    run_id: UUID
    ended: datetime
    elapsed_ms: float
    front: str
    owner: str
    status: str
    model: str = ""
    engine: str = ""
    attempts: int = 0
    output_tokens: int = 0
    tool_calls: int = 0
    conversation: UUID | None = None  # without it, the stored run says
    spans: tuple[Span, ...] = ()


@dataclass(frozen=True)
class Feedback:
    owner: str
    request_id: str
    accepted: bool


Observation = ObservedRequest | ObservedRun | Feedback
