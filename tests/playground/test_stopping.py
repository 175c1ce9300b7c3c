"""However `hotloop up` ends, no process stays; a child that dies comes back."""

import signal
import sys

import pytest

from playground.commands.processes import supervisor
from playground.commands.processes.supervisor import Program, ProgramEndedError, supervised
from tests.playground.stack import ENDLESS, PATIENCE, is_alive, running_stack, wait_for


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_launcher(tmp_path, ending):
    with running_stack(tmp_path) as stack, stack.client() as client:
        client.send(ENDLESS, id=1)
        client.until_writing(1)
        processes = stack.descendants()
        assert len(processes) >= 4

        stack.process.send_signal(ending)

        assert stack.process.wait(PATIENCE) == (-ending if ending == signal.SIGKILL else 0)
        wait_for(lambda: not any(map(is_alive, processes)), "every process to end")
    assert "Traceback" not in stack.output


def test_a_child_that_keeps_dying_is_restarted_ever_later_and_never_given_up(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(supervisor, "RESTART_DELAYS", (0.01, 0.02))
    log = tmp_path / "flaky.log"
    flaky = Program("Flaky", [sys.executable, "-c", "print('tried'); exit(3)"], log=log)

    with supervised() as running:
        running.start(flaky)
        wait_for(lambda: running.restart_ended() or log.read_text().count("tried") > 3, "4 tries")

    assert capsys.readouterr().err.splitlines()[:3] == [
        f"Flaky exited with status 3. Restarting it in {delay} s." for delay in (0.01, 0.02, 0.02)
    ]


def test_a_child_killed_while_starting_points_to_memory():
    with supervised() as running:
        running.start(Program("Greedy", ["/bin/sh", "-c", "kill -s KILL $$"]))
        with pytest.raises(ProgramEndedError, match="when memory runs out"):
            running.wait_until(lambda: False)
