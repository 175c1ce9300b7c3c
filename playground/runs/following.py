"""The web process's side of runs: start one, find one, read its frames, cancel it."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import suppress
from typing import ParamSpec, TypeVar, cast

from channels.db import database_sync_to_async
from django.db import OperationalError

from playground import limits
from playground.runs import store, stream
from playground.runs.continuing import files_after
from playground.runs.errors import RunRefusedError
from playground.runs.frames import Frame
from playground.runs.lookout import lookout
from playground.runs.models import Run, State
from playground.runs.options import RunOptions
from playground.runs.tasks import deliver
from playground.runs.validation import validate
from playground.workspaces import store as workspaces
from playground.workspaces.errors import WorkspaceError
from playground.workspaces.models import Workspace

P = ParamSpec("P")
T = TypeVar("T")


def _in_thread(work: Callable[P, T]) -> Callable[P, Awaitable[T]]:
    # Not on the one shared thread: Channels waits for that before it handles any frame.
    return cast(Callable[P, Awaitable[T]], database_sync_to_async(work, thread_sensitive=False))


@_in_thread
def start(
    owner: str,
    task: str,
    files: Mapping[str, str] | None,
    workspace_id: str | None,
    options: RunOptions,
) -> str:
    """Starts a run on `files`, the workspace, or what the earlier run left, and returns its id."""
    store.place_in_queue(owner)  # before any file is loaded. `create` counts again, under its lock
    earlier = None if options.continues is None else _ended_run(owner, options.continues)
    workspace = None if workspace_id is None else _workspace(owner, workspace_id)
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
        with suppress(WorkspaceError, OperationalError), workspaces.changing_runs(workspace):
            pass
    return run_id


def _workspace(owner: str, name: str) -> Workspace:
    try:
        return workspaces.find(owner, name)
    except WorkspaceError as error:
        raise RunRefusedError(error.code, str(error)) from None


def _own_run(owner: str, name: str) -> Run:
    try:
        return cast(Run, Run.objects.get(id=uuid.UUID(name), owner=owner))
    except (ValueError, Run.DoesNotExist):
        # The same words for another's run, whose existence is not to be learnt.
        message = "You have no run with this id. Give the `run` of its `queued` frame."
        raise RunRefusedError("no_such_run", message) from None


def _ended_run(owner: str, name: str) -> Run:
    if (run := _own_run(owner, name)).state != State.ENDED:
        message = "continues names a run that has not ended. Wait for its ending, or cancel it."
        raise RunRefusedError("invalid_request", message)
    return run


@_in_thread
def find(owner: str, name: str, after: int) -> str:
    """The id of the owner's run of this name, if frames follow `after` or are yet to."""
    run = _own_run(owner, name)
    if run.state == State.ENDED and after >= run.last_seq:
        message = f"after must be less than {run.last_seq}, the seq at which this run ended."
        raise RunRefusedError("invalid_request", message)
    if after > run.last_seq and not stream.has_frame(run.id.hex, after):
        message = f"after must be at most {run.last_seq}, this run's latest seq."
        raise RunRefusedError("invalid_request", message)
    return str(run.id.hex)


async def cancel(run_id: str) -> None:
    """Asks the run to stop. While the database fails, it keeps trying."""
    while True:
        with suppress(OperationalError):
            return await _in_thread(store.cancel)(run_id)
        await asyncio.sleep(limits.RUN_RETRY_INTERVAL)


async def follow(run_id: str, after: int) -> AsyncGenerator[Frame, None]:
    """Every frame after `after`, to the ending. When one source has none, the other is asked."""
    while True:
        for source in (_stored_frames, _live_frames):
            while frames := await source(run_id, after):
                for frame in frames:
                    yield frame
                if frames[-1].is_ending:
                    return
                after = frames[-1].seq


@_in_thread
def _stored_frames(run_id: str, after: int) -> list[Frame]:
    try:
        return store.read(run_id, after)
    except OperationalError:  # the run outlasts that, so its follower asks again
        return []


async def _live_frames(run_id: str, after: int) -> list[Frame]:
    """Waits for the next frames in Redis. Returns none if the database has them first."""
    async with lookout.until_stored(run_id, after):
        return await stream.next_frames(run_id, after)
    return []
