"""What the web process asks of the database for those who start and follow runs."""

import asyncio
import threading
from types import SimpleNamespace

import pytest
from channels.db import database_sync_to_async as in_thread

from playground import limits
from playground.errors import RefusalError
from playground.runs import following, store, stream
from playground.runs.options import RunOptions
from playground.workspaces import store as workspaces
from playground.workspaces.models import Workspace

pytestmark = pytest.mark.django_db(transaction=True)

ONE_QUERY = threading.Lock()  # SQLite in memory fails where a file would wait


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    """No thread writes beside the test, and no frame reaches Redis."""
    monkeypatch.setattr(stream, "publish", lambda *_: None)
    monkeypatch.setattr(store, "record_ending", lambda *_: None)
    monkeypatch.setattr(following, "database_monitor", lambda: SimpleNamespace(is_steady=False))
    monkeypatch.setattr(following, "frame_poller", following.FramePoller())


def noting(monkeypatch, name):
    """Returns the list of the calls to one of the store's functions."""
    calls, real = [], getattr(store, name)

    def note(*given):
        with ONE_QUERY:
            calls.append(given)
            return real(*given)

    monkeypatch.setattr(store, name, note)
    return calls


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.01)


async def test_followers_of_waiting_runs_share_one_query_which_finds_what_redis_lost(monkeypatch):
    monkeypatch.setattr(limits, "FOLLOW_INTERVAL", 0.01)
    monkeypatch.setattr(stream, "next_frames", lambda *_: asyncio.Event().wait())
    reads, looks = noting(monkeypatch, "read"), noting(monkeypatch, "progress")
    runs = [await in_thread(store.create)("ada", "A task", {}, RunOptions()) for _ in range(5)]

    async def follow(run):
        return [frame.body["type"] async for frame in following.follow(run, 0)]

    followers = asyncio.gather(*map(follow, runs * 2))
    await until(lambda: looks.count((set(runs),)) >= 3 and len(reads) >= 10)
    assert len(reads) == 10

    noting(monkeypatch, "cancel")
    for run in runs:
        await in_thread(store.cancel)(run)
    assert await followers == [["done"]] * 10


@pytest.mark.parametrize(
    ("room", "task", "words"),
    [(0, "A task", "haven't ended"), (1, "x" * 10**6, "characters")],
    ids=["count", "task"],
)
async def test_a_run_is_refused_before_its_workspace_is_loaded(monkeypatch, room, task, words):
    monkeypatch.setattr(limits, "UNFINISHED_RUNS", room)
    workspace = await in_thread(workspaces.create)("ada", "Mine", [])
    monkeypatch.delattr(Workspace, "contents")
    with pytest.raises(RefusalError, match=words):
        await following.start("ada", task, None, workspace.id.hex, RunOptions())
