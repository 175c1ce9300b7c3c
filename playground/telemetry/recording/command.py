"""Records a run of `hotloop fix`, `chat` or `acp`. Where no server has run, nothing is kept."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from agent.events import Event, Result
from agent.models.client import ModelClient
from playground.config import Config
from playground.telemetry.recording.observations import Observation
from playground.telemetry.recording.runs import RunWatch
from playground.telemetry.recording.writer import Writer

Command = Literal["fix", "chat", "acp"]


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
