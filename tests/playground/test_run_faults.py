"""A run ends exactly once, and can be replayed, whatever fails around it."""

import signal

import pytest

from tests.playground.projects import BROKEN, PASSING, follow, run_on, write
from tests.playground.stack import NO_LANDLOCK, hotloop, is_alive, running_stack, wait_for


@pytest.fixture(scope="module")
def victim(tmp_path_factory):
    """A stack of its own, whose processes these tests kill."""
    with running_stack(tmp_path_factory.mktemp("victim")) as running:
        yield running
    assert "Traceback" not in running.output, running.output


def test_runs_survive_the_loss_of_redis(victim):
    with victim.client() as client:
        ended = client.ask(run_on(PASSING))
        running = victim.start_stuck_run(client, "running")
        celery = victim.child("celery")
        record = "SELECT 1 FROM telemetry_runrecord"  # or it could be stopped with the write lock
        wait_for(lambda: victim.query(record), "the ended run's record")
        celery.suspend()  # so that the next run's message is still in Redis when that dies
        try:
            client.send(run_on(PASSING), id="waiting")
            waiting = client.next("waiting")
            victim.child("-server").kill()
            client.send(run_on(PASSING), id="meanwhile")
            meanwhile = client.next("meanwhile")
        finally:
            celery.resume()

        assert client.finish("waiting", [waiting])[-1]["status"] == "already_passing"
        assert client.finish("meanwhile", [meanwhile])[-1]["status"] == "already_passing"
        assert client.ask(follow(ended[0]["run"])) == ended
        client.send({"type": "cancel", "id": "running"})
        assert client.finish("running", [running])[-1]["status"] == "cancelled"


@pytest.mark.parametrize(
    ("ending", "cause"), [(signal.SIGTERM, "was stopped"), (signal.SIGKILL, "died")]
)
def test_a_run_whose_celery_worker_ends_says_so(victim, ending, cause):
    with victim.client() as client:
        queued = victim.start_stuck_run(client, "asked")
        celery = victim.child("celery")
        sandbox = wait_for(lambda: celery.children(recursive=True), "the sandbox")

        celery.send_signal(ending)

        frames = client.finish("asked", [queued])
        assert frames[-1]["code"] == "worker_lost"
        assert cause in frames[-1]["message"]
        wait_for(lambda: not any(map(is_alive, sandbox)), "the sandbox to end")
        assert client.ask(follow(queued["run"])) == frames
        assert client.ask(run_on(PASSING))[-1]["status"] == "already_passing"


def test_without_a_sandbox_runs_are_off_and_the_rest_works(tmp_path):
    with running_stack(tmp_path, wrapper=NO_LANDLOCK) as stack, stack.client() as client:
        error = client.ask(run_on(BROKEN))[-1]
        client.assert_works_and_is_quiet()
    assert error["code"] == "sandbox_off"
    assert "needs Landlock" in error["message"]
    assert "runs are off, and the rest works. The sandbox needs Landlock" in stack.output


def test_without_a_sandbox_doctor_and_fix_give_the_reason(tmp_path):
    doctor = hotloop("doctor", "--data-dir", tmp_path, wrapper=NO_LANDLOCK)
    [line] = [line for line in doctor.stdout.splitlines() if line.startswith("fix")]
    assert "needs Landlock" in line

    fix = hotloop("fix", write(tmp_path / "project", BROKEN), wrapper=NO_LANDLOCK)
    assert (fix.returncode, fix.stdout) == (1, "")
    assert "needs Landlock" in fix.stderr
    assert "Traceback" not in fix.stderr
