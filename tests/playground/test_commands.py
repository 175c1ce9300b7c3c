"""The commands beside `hotloop up`, and the package that carries them."""

import socket
import subprocess
import sys
import tomllib
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement

from tests.playground.stack import HOTLOOP, MODEL, ROOT, hotloop, wait_for


def test_doctor_describes_the_machine_and_the_running_worker(stack):
    result = hotloop("doctor", "--data-dir", stack.data)
    assert result.returncode == 0, result.stdout
    assert "the torch engine" in result.stdout or "the monokernel engine" in result.stdout
    assert f"Running {MODEL}" in result.stdout
    assert f"running at {stack.url}." in result.stdout


def test_doctor_says_what_to_fix(tmp_path):
    whole = (ROOT / "tests/playground/stored/0.1.0/hotloop.sqlite3").read_bytes()
    (tmp_path / "hotloop.sqlite3").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "up.lock").mkdir()
    absent = f"unix://{tmp_path}/absent.sock"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ("--data-dir", tmp_path, "--port", taken.getsockname()[1], "--model", tmp_path)
        result = hotloop("doctor", *flags, REDIS_URL=absent, DATABASE_URL="")
    assert result.returncode == 1
    fixes = [line.split()[1] for line in result.stdout.splitlines() if line.startswith("fix")]
    assert fixes == ["Data", "Port", "Database", "Redis", "Model"]
    assert not (tmp_path / "secret-key").exists()


def test_a_second_worker_joins_and_leaves(stack):
    def states():
        return [worker["state"] for worker in stack.get("/health").json()["workers"]]

    command = [*HOTLOOP, "worker", f"--model={MODEL}", "--device=cpu", f"--data-dir={stack.data}"]
    with subprocess.Popen(command) as worker:
        try:
            wait_for(lambda: states() == ["ready", "ready"] or worker.poll(), "the second worker")
            assert worker.poll() is None
        finally:
            worker.terminate()
    wait_for(lambda: states() == ["ready"], "it to leave")


def test_a_worker_needs_a_server_to_join(tmp_path):
    result = hotloop("worker", "--data-dir", tmp_path)
    assert result.returncode == 1
    assert "Start `hotloop up` first" in result.stderr


@pytest.mark.parametrize(("command", "flag"), [("bench", "--shape"), ("models", "--json")])
def test_a_command_that_loads_torch_gets_its_own_arguments(command, flag):
    result = hotloop(command, "--help")
    assert result.returncode == 0
    assert flag in result.stdout


def test_the_command_and_the_server_say_which_version_is_installed(stack):
    assert hotloop("--version").stdout == f"hotloop {version('hotloop')}\n"
    assert stack.get("/health").json()["version"] == version("hotloop")


def test_a_mistyped_command_lists_the_real_ones():
    result = hotloop("docter")
    assert result.returncode == 2
    assert "doctor" in result.stderr


def test_the_web_side_loads_nothing_heavy():
    imports = "import playground.commands.web.__main__, playground.celery, playground.commands.up"
    script = f"{imports}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert "daphne" in loaded
    assert not {"torch", "tokenizers", "playwright", "rich"} & set(loaded)


def test_every_dependency_is_pinned_within_its_range():
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    pins = dict(line.split(";")[0].split("==") for line in lines if "==" in line)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for wanted in map(Requirement, project["dependencies"]):
        assert pins[wanted.name] in wanted.specifier, wanted
