"""Records a run, on a server or in a command, with its queue, prefill, decode and test times."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal
from uuid import UUID

from agent.events import Event, Result, Step
from agent.models.client import ModelClient
from inference.events import Done, Stats
from playground.config import Config
from playground.telemetry.recording.client import RecordedClient
from playground.telemetry.recording.observations import (
    Observation,
    ObservedRequest,
    ObservedRun,
    Part,
    Span,
)
from playground.telemetry.recording.writer import Writer, writer

TEST_PHASES = ("inspect", "run", "test")
Command = Literal["fix", "chat", "acp"]


class RunWatch:
    """Times one run. Give the agent its `client` and `emit`, and call `finish` however it ends."""

    def __init__(
        self, writer: Writer, run_id: UUID, owner: str, front: str, queued_ms: float = 0
    ) -> None:
        self._writer = writer
        self._run_id = run_id
        self._owner = owner
        self._front = front
        self._began = time.monotonic() - queued_ms / 1000
        self._spans = [Span("queue", 0, 0, queued_ms)]
        self.requests: list[ObservedRequest] = []

    def client(self, client: ModelClient) -> ModelClient:
        recorded = RecordedClient(client, self._writer, self._run_id)
        self.requests = recorded.requests
        return recorded

    def emit(self, onward: Callable[[Event], None]) -> Callable[[Event], None]:
        def emit(event: Event) -> None:
            if isinstance(event, Step) and event.phase in TEST_PHASES:
                model_ms = sum(_parts_of(event.stats).values()) if event.stats else 0
                ms = max(0, event.seconds * 1000 - model_ms)
                start = self._offset(time.monotonic()) - ms
                self._spans.append(Span("tests", event.attempt, start, ms))
            onward(event)

        return emit

    def finish(self, status: str, conversation: UUID | None = None) -> None:
        """Records the run. Without a `conversation`, it is the first turn of one."""
        spans = list(self._spans)
        for attempt, seen in enumerate(self.requests, 1):
            spans += self._spans_of(seen, attempt)
        spans.sort(key=lambda span: span.start_ms)
        stats = [seen.last.stats for seen in self.requests if isinstance(seen.last, Done)]
        served = next((each for each in stats if each.engine), None)
        self._writer.add(
            ObservedRun(
                self._run_id,
                ended=datetime.now(UTC),
                elapsed_ms=round(self._offset(time.monotonic()), 1),
                front=self._front,
                owner=self._owner,
                status=status,
                model=served.model if served else "",
                engine=served.engine if served else "",
                attempts=len(self.requests),
                output_tokens=sum(seen.tokens for seen in self.requests),
                tool_calls=sum(len(seen.tools or ()) for seen in self.requests),
                conversation=conversation,
                spans=tuple(
                    Span(span.part, span.attempt, round(span.start_ms, 1), round(span.ms, 1))
                    for span in spans
                    if span.ms
                ),
            )
        )

    def _spans_of(self, seen: ObservedRequest, attempt: int) -> Iterator[Span]:
        if not isinstance(seen.last, Done):
            return
        parts = _parts_of(seen.last.stats)
        # Back from its end: `hotloop fix` loads its model inside its first request.
        start = self._offset(seen.began) + max(0, seen.elapsed_ms - sum(parts.values()))
        for part, ms in parts.items():
            yield Span(part, attempt, start, ms)
            start += ms

    def _offset(self, moment: float) -> float:
        return (moment - self._began) * 1000


def _parts_of(stats: Stats) -> dict[Part, float]:
    return {
        "queue": stats.queue_ms + stats.paused_ms,
        "prefill": stats.first_token_ms or 0,
        "decode": stats.decode_ms or 0,
    }


def record_ending(
    run_id: UUID, owner: str, created: datetime, status: str, conversation: UUID | None
) -> None:
    """Records a run that ended with no `RunWatch`. If the run has a record already, that stays."""
    now = datetime.now(UTC)
    elapsed_ms = max(0, (now - created).total_seconds() * 1000)
    spans = (Span("queue", 0, 0, elapsed_ms),) if status == "cancelled" else ()
    writer().add(
        ObservedRun(
            run_id, now, elapsed_ms, "server", owner, status, spans=spans, conversation=conversation
        )
    )


@dataclass(frozen=True)
class LocalRun:
    start: Callable[..., Result]  # takes the model's client, and `emit`
    command: Command
    conversation: uuid.UUID | None  # that it is a turn of


def recorded(
    config: Config, run: LocalRun, client: ModelClient, emit: Callable[[Event], None]
) -> Result:
    """Runs `run`, and records it if it asks the model and a server has used the data folder."""
    # Beside our SQLite file, a DATABASE_URL is most likely that of the project being fixed.
    is_ours = bool(config.database_url) != config.folder.database.exists()
    if not (is_ours and config.folder.address.exists()):
        return run.start(client, emit=emit)

    def save(batch: Sequence[Observation]) -> None:
        import django  # late, and on the writer's thread, because it takes half a second

        config.export()
        django.setup()
        from playground.telemetry.recording import store

        store.save(batch)

    writer = Writer(config.redis_url, save)
    watch = RunWatch(writer, uuid.uuid4(), "local", run.command)
    status = "run_failed"
    try:
        result = run.start(watch.client(client), emit=watch.emit(emit))
        status = status if result.status == "error" else result.status
        return result
    finally:
        if watch.requests:
            watch.finish(status, run.conversation)
        writer.close()
