"""Records a run of `hotloop fix`, which may have no server, and then keeps nothing."""

import uuid
from collections.abc import Callable, Sequence

from agent.events import Event, Result
from agent.models.client import ModelClient
from playground.config import Config
from playground.telemetry.recording.observations import Observation
from playground.telemetry.recording.runs import RunWatch
from playground.telemetry.recording.writer import Writer


def recorded(
    config: Config, run: Callable[..., Result], client: ModelClient, emit: Callable[[Event], None]
) -> Result:
    """Calls `run`. It is recorded if it asks the model, and a server has used the data folder."""
    # Beside our SQLite file, a DATABASE_URL is most likely that of the project being fixed.
    is_ours = bool(config.database_url) != config.folder.database.exists()
    if not (is_ours and config.folder.address.exists()):
        return run(client, emit=emit)

    def save(batch: Sequence[Observation]) -> None:
        import django  # late, and on the writer's thread, because it takes half a second

        config.export()
        django.setup()
        from playground.telemetry.recording import store

        store.save(batch)

    writer = Writer(config.redis_url, save)
    watch = RunWatch(writer, uuid.uuid4(), "local", "fix")
    status = "run_failed"
    try:
        result = run(watch.client(client), emit=watch.emit(emit))
        status = status if result.status == "error" else result.status
        return result
    finally:
        if watch.requests:
            watch.finish(status)
        writer.close()
