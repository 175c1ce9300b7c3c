"""The web process's side of runs: starting, finding, following and cancelling them."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from typing import cast

from django import db

from playground import limits
from playground.databases import in_thread
from playground.errors import RefusalError, WorkspaceError
from playground.runs import store, stream
from playground.runs.continuing import files_after
from playground.runs.database_monitor import database_monitor
from playground.runs.frames import Frame
from playground.runs.models import Run, State
from playground.runs.options import RunOptions
from playground.runs.tasks import deliver
from playground.runs.validation import validate
from playground.workspaces import store as workspaces


@in_thread
def start(
    owner: str,
    task: str,
    files: Mapping[str, str] | None,
    workspace_id: str | None,
    options: RunOptions,
) -> str:
    """Starts a run on `files`, the workspace, or what the earlier run left, and returns its id."""
    store.queue_position(owner)  # before any file is loaded. `create` counts again, under its lock
    earlier = None if options.continues is None else _ended_run(owner, options.continues)
    workspace = None if workspace_id is None else workspaces.find(owner, workspace_id)
    if files is not None:
        validate(task, options.test_command, files)
        contents = {path: text.encode() for path, text in files.items()}
    elif workspace:
        paths = workspace.files.values_list("path", flat=True)
        validate(task, options.test_command, dict.fromkeys(paths, ""))
        contents = workspace.contents()
    else:
        contents = files_after(earlier) if earlier else {}
        validate(task, options.test_command, dict.fromkeys(contents, ""))
    run_id = store.create(owner, task, contents, options, workspace)
    deliver(run_id)
    if workspace:
        # The run goes on if its workspace was deleted meanwhile, and then there is nobody to tell.
        with suppress(WorkspaceError, db.OperationalError), workspaces.changing_runs(workspace):
            pass
    return run_id


def _own_run(owner: str, name: str) -> Run:
    try:
        return cast(Run, Run.objects.get(id=uuid.UUID(name), owner=owner))
    except (ValueError, Run.DoesNotExist):
        # The same words for another's run, whose existence is not to be learnt.
        message = "You have no run with this id. Give the `run` of its `queued` frame."
        raise RefusalError("no_such_run", message) from None


def _ended_run(owner: str, name: str) -> Run:
    if (run := _own_run(owner, name)).state != State.ENDED:
        message = "continues names a run that has not ended. Wait for its ending, or cancel it."
        raise RefusalError("invalid_request", message)
    return run


@in_thread
def find(owner: str, name: str, after: int) -> str:
    """Returns the id of the owner's run, or raises if no frame will follow `after`."""
    run = _own_run(owner, name)
    if run.state == State.ENDED and after >= run.last_seq:
        message = f"after must be less than {run.last_seq}, the seq at which this run ended."
        raise RefusalError("invalid_request", message)
    if after > run.last_seq and not stream.has_frame(run.id.hex, after):
        message = f"after must be at most {run.last_seq}, this run's latest seq."
        raise RefusalError("invalid_request", message)
    return str(run.id.hex)


async def cancel(run_id: str) -> None:
    """Asks the run to stop, and keeps trying while the database fails."""
    while True:
        with suppress(db.OperationalError):
            return await in_thread(store.cancel)(run_id)
        await asyncio.sleep(limits.RUN_RETRY_INTERVAL)


async def follow(run_id: str, after: int) -> AsyncGenerator[Frame, None]:
    """Yields every frame after `after`, to the ending, from the database and Redis in turn."""
    while True:
        for source in (_stored_frames, _live_frames):
            while frames := await source(run_id, after):
                for frame in frames:
                    yield frame
                if frames[-1].is_ending:
                    return
                after = frames[-1].seq


@in_thread
def _stored_frames(run_id: str, after: int) -> list[Frame]:
    try:
        return store.read(run_id, after)
    except db.OperationalError:  # the run outlasts that, so its follower asks again
        return []


async def _live_frames(run_id: str, after: int) -> list[Frame]:
    """Waits for the next frames in Redis. Returns none if the database has them first."""
    async with frame_poller.until_stored(run_id, after):
        return await stream.next_frames(run_id, after)
    return []


class FramePoller:
    """Finds the frames that Redis failed to bring, with one query for all followers."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Timeout, tuple[str, int]] = {}
        self._polling: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def until_stored(self, run_id: str, after: int) -> AsyncIterator[None]:
        """Cuts the block short once the database has a frame after `after`, or the run's ending."""
        if not self._polling or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                self._waiting[timeout] = run_id, after
                try:
                    yield
                finally:
                    del self._waiting[timeout]

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(limits.FOLLOW_INTERVAL)
            if not self._waiting:
                return
            progress = await _progress({run_id for run_id, _ in self._waiting.values()})
            for timeout, (run_id, after) in self._waiting.items():
                if progress.get(run_id, after) > after and not timeout.expired():
                    timeout.reschedule(0)


frame_poller = FramePoller()


@in_thread
def _progress(run_ids: Collection[str]) -> dict[str, float]:
    try:
        if database_monitor().is_steady:
            store.end_abandoned()  # there may be no Celery worker left to notice
        return store.progress(run_ids)
    except db.Error:  # runs outlast an outage, which the monitor logs
        return {}
