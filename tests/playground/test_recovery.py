"""Processes die or freeze in mid-work, and the disk fills. test_run_faults.py has Celery."""

import shutil
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from websockets.exceptions import ConnectionClosed

from agent.models.client import polling
from tests.playground.browsing import Guest
from tests.playground.databases import sqlite_only
from tests.playground.projects import PASSING, STUCK, follow, run_on
from tests.playground.stack import ENDLESS, running_stack, text_of, wait_for

LONG = {**ENDLESS, "max_tokens": 150, "temperature": 0}


def kill_and_recover(stack, word, ending=signal.SIGKILL):
    killed = stack.child(word)
    killed.send_signal(ending)
    wait_for(lambda: stack.child(word) not in (None, killed), f"a new {word}")
    wait_for(lambda: stack.get("/health").status == 200, "health")


def test_a_frozen_workers_successor_finishes_its_reply_and_its_queue(victim):
    with victim.client() as client:
        whole = text_of(client.ask(LONG))
        client.send(LONG, id="writing")
        begun = client.until_writing("writing")
        client.send(LONG, id="queued", max_tokens=5)
        queued = [client.next("queued")]
        kill_and_recover(victim, "inference.worker", signal.SIGSTOP)
        assert "The inference worker froze and was killed" in victim.output
        replies = client.finish("writing", begun)
        assert (text_of(replies), replies[-1]["stats"]["output_tokens"]) == (whole, 150)
        assert whole.startswith(text_of(client.finish("queued", queued)) or "nothing")
        client.assert_works_and_is_quiet()


def test_losing_redis_tells_each_client_once_and_loses_nothing_saved(victim):
    guest = Guest()
    route = guest.new_file(victim, "saved = True\n")
    with victim.client() as client:
        client.send(ENDLESS, id="writing")
        begun = {"writing": client.until_writing("writing")}
        client.send(ENDLESS, id="queued")
        begun["queued"] = [client.next("queued")]
        kill_and_recover(victim, "-server")
        for name, replies in begun.items():
            assert client.finish(name, replies)[-1]["type"] == "error"
        client.assert_works_and_is_quiet()
    assert guest.read(victim, route) == "saved = True\n"


def test_a_killed_web_server_loses_no_save_and_no_run(victim):
    guest, earlier = Guest(), len(victim.output)
    route = guest.new_file(victim, "x = 0\n")
    with suppress(ConnectionClosed), victim.client() as client:
        run = victim.start_stuck_run(client, "run")["run"]
        client.send(LONG, id=1)
        client.until_writing(1)
        assert guest.ask(victim, "PUT", route, text="x = 1\n", version=1).status == 200
        kill_and_recover(victim, "playground.commands.web")
    assert guest.read(victim, route) == "x = 1\n"
    with victim.client() as client:
        client.assert_works_and_is_quiet()
        client.send(follow(run), id="run")
        first = client.next("run")
        client.send({"type": "cancel", "id": "run"})
        assert client.finish("run", [first])[-1]["status"] == "cancelled"
    assert "Restarting it in" in victim.output[earlier:]


def test_logs_name_requests_and_hold_no_code_or_keys(victim):
    secret = "hl_" + "s3cr3t" * 6
    with victim.client(additional_headers={"Authorization": f"Bearer {secret}"}) as client:
        client.ask({"type": "complete", "prefix": "private_name = ", "max_tokens": 2})
        run = client.ask(run_on({**PASSING, "private_name.py": "private_name = 1\n"}))[0]["run"]
    latest = "SELECT request_id FROM telemetry_requestrecord WHERE output_tokens = 2"
    request = wait_for(lambda: victim.query(latest), "its record")[-1]["request_id"]

    def logs():
        return victim.output + "".join(path.read_text() for path in victim.data.glob("*.log"))

    wait_for(lambda: request in logs() and run in logs(), "the ids")
    assert secret not in logs()
    assert "private_name" not in logs()


@sqlite_only
@pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap makes the small disk")
def test_a_full_disk_is_named_to_a_run_and_a_save_and_spoils_nothing(tmp_path):
    disk = ("--size", str(16 << 20), "--tmpfs", str(tmp_path / "data"))
    wrapper = ("bwrap", "--die-with-parent", "--dev-bind", "/", "/", *disk)
    guest, big = Guest(), "x = 1\n" * 200_000
    with running_stack(tmp_path, "--only", "web", "runs", wrapper=wrapper) as stack:
        route = guest.new_file(stack, "x = 0\n")
        [inside] = psutil.Process(stack.process.pid).children()
        filler = Path(f"/proc/{inside.pid}/root{stack.data}/filler")
        log = filler.with_name("celery.log")

        def fill():
            """Again and again, since SQLite gives its own log's space back."""
            with suppress(OSError), filler.open("ab") as file:
                file.write(bytes(16 << 20))

        with stack.client() as client:
            client.send(run_on(STUCK), id="asked")
            frames = [client.next("asked")]
            wait_for(lambda: "began" in log.read_text(), "the run")
            with polling(fill, 0.05):
                frames.append(client.next("asked"))
                wait_for(lambda: stack.get("/health").json()["status"] == "disk_full", "/health")
                refused = guest.ask(stack, "PUT", route, text=big, version=1)
            client.send({"type": "cancel", "id": "asked"})
            filler.unlink()
            frames = client.finish("asked", frames)
            assert client.ask(follow(frames[0]["run"])) == frames
        assert "disk is full" in frames[1]["summary"]
        assert frames[-1]["status"] == "cancelled"
        assert refused.status == 503
        assert "disk is full" in refused.json()["message"]

        wait_for(lambda: stack.get("/health").json()["status"] == "no_worker", "it to clear")
        assert guest.read(stack, route) == "x = 0\n"
        assert guest.ask(stack, "PUT", route, text=big, version=1).status == 200
        assert guest.read(stack, route) == big
