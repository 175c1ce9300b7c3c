"""`hotloop fix`, as a person runs it."""

import io
import json
import os
import pty
import signal
import subprocess
import threading
from contextlib import contextmanager, redirect_stderr, suppress
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from agent import Result, Writing
from inference.client import Client, WorkerInfo
from inference.request import Edit, Request
from playground.commands.cli import main
from playground.commands.fix.command import print_plainly
from playground.commands.fix.model_host import ModelHost
from playground.commands.fix.progress import Progress, visible
from playground.config import Config
from tests.playground.projects import BROKEN, PASSING, STUCK, TEST, adds, git_apply, write
from tests.playground.stack import HOTLOOP, MODEL, PATIENCE, hotloop, is_alive, wait_for

NO_MODEL = "--model=/absent/model"  # for runs that must end before they want one
SET_TITLE = "\x1b]0;title\x07"


@pytest.fixture
def project(tmp_path):
    return write(tmp_path / "project", BROKEN)


@contextmanager
def started(*words, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    with subprocess.Popen([*HOTLOOP, "fix", *map(str, words)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, words):
    assert any(words in line for line in process.stderr), f"It never said {words!r}"


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


def test_with_a_server_it_prints_a_diff_for_git_and_writes_nothing(stack, project):
    result = hotloop("fix", project, "--data-dir", stack.data, "--model", MODEL)

    assert result.returncode == 0, result.stderr
    assert f"Using the running server's {MODEL}" in result.stderr
    assert "test_calc.py::test_add" in result.stderr
    assert "tokens/s" in result.stderr
    assert {file.name: file.read_text() for file in project.iterdir()} == BROKEN
    git_apply(project, result.stdout)
    assert adds(project)


def test_without_one_it_starts_its_own_worker_and_leaves_nothing_behind(
    project, tmp_path, monkeypatch
):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    with started(project, "--model", MODEL, "--apply", "--json") as process:
        read_until(process, "is ready")
        processes = family(process)
        assert any("inference.worker" in child.cmdline() for child in processes)
        out, _ = process.communicate(timeout=PATIENCE)

    report = json.loads(out)
    assert (process.returncode, report["status"], report["applied"]) == (0, "passed", ["calc.py"])
    assert "-    return a - b\n" in report["diff"]
    assert adds(project)
    wait_for(lambda: not any(map(is_alive, processes)), "every process to end")
    assert list(scratch.glob("hotloop*")) == []


def test_its_own_workers_death_ends_the_run_with_that_cause(project):
    write(project, {"test_never.py": "def test_never():\n    assert False\n"})
    with started(project, "--model", MODEL) as process:
        read_until(process, "is ready")
        next(child for child in family(process) if "inference.worker" in child.cmdline()).kill()
        _, said = process.communicate(timeout=PATIENCE)
    assert process.returncode == 1
    assert "The inference worker was ended by signal 9" in said


def test_a_server_with_another_model_is_not_used(stack, project):
    result = hotloop("fix", project, "--data-dir", stack.data, NO_MODEL)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.splitlines()[-1].startswith("There is no folder '/absent/model'")


@pytest.mark.parametrize(
    ("files", "code", "status", "words"),
    [
        (PASSING, 0, "already_passing", "already pass"),
        ({"calc.py": ""}, 1, "no_tests", "No test ran"),
        ({"test_a.py": "import not_installed"}, 1, "missing_dependency", "not_installed"),
        ({}, 1, "error", "doesn't exist"),
    ],
)
def test_what_needs_no_model_starts_none(tmp_path, files, code, status, words):
    result = hotloop("fix", write(tmp_path / "project", files), NO_MODEL, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["status"], report["diff"]) == (code, status, "")
    assert words in report["message"]
    assert result.stderr.endswith(f"{report['message']}\n")


@pytest.mark.parametrize(
    ("folder", "words"),
    [("", "DIR is empty"), ("~nobody-at-all/a", "doesn't exist"), (__file__, "is a file")],
    ids=["empty", "in no home", "a file"],
)
def test_a_bad_folder_gets_one_line(folder, words):
    result = hotloop("fix", folder)
    [message] = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert words in message


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--env=NOT_IN_THE_SHELL", "NOT_IN_THE_SHELL is not set"),
        ("--env==1", "not the name of a variable"),
        ("--protect=", "--protect: it is empty"),
        ("--test-command=", "--test-command: it is empty"),
        ("--model-url=", "must be an address like"),
        ("--model-url=http://127.0.0.1:1/v1", "needs --model"),
        ("--model-url=http://127.0.0.1:1/v1 --model=m --dtype=int8", "not for --model-url"),
    ],
)
def test_a_bad_flag_is_named(capsys, flags, words):
    with pytest.raises(SystemExit, match="2"):
        main(["fix", "", *flags.split()])
    assert words in capsys.readouterr().err


def test_a_server_with_two_models_is_asked_for_the_wanted_one(monkeypatch, redis_url):
    workers = [WorkerInfo(name, "ready", name, dtype="int8") for name in ("other", "wanted")]
    monkeypatch.setattr(Client, "workers", lambda _: workers)
    monkeypatch.setattr(Client, "stream", lambda _, request: (name for name in [request.model]))
    config = replace(Config.from_environment(), external_redis_url=redis_url)
    options = SimpleNamespace(model="wanted", dtype="int8", context=None)
    with ModelHost(config, options) as host:
        host.begin_run(Progress(), threading.Event())
        assert list(host.stream(Request("id", "local", Edit("", ""), 0))) == ["wanted"]


def test_an_answer_that_quotes_a_diff_stays_off_stdout(capfd):
    print_plainly(Result("answered", "--- a/a.py\n+++ b/a.py"), [], Progress())
    assert capfd.readouterr() == ("", "\n--- a/a.py\n+++ b/a.py\n\n")


def test_a_try_that_failed_is_shown_and_neither_offered_nor_applied(stack, project):
    write(project, {"test_calc.py": TEST.replace("== 5", "== 5 == 6")})
    result = hotloop("fix", project, "--data-dir", stack.data, "--max-attempts=3", "--apply")

    assert (result.returncode, result.stdout) == (1, "")
    assert "attempts (3) ran out" in result.stderr
    assert "+++ b/calc.py" in result.stderr
    assert (project / "calc.py").read_text() == BROKEN["calc.py"]


def test_a_file_that_changed_meanwhile_is_not_overwritten(stack, project):
    with started(project, "--data-dir", stack.data, "--apply") as process:
        read_until(process, "Ran the tests")
        write(project, {"calc.py": "# mine\n"})
        out, errors = process.communicate(timeout=PATIENCE)

    assert process.returncode == 1
    assert "calc.py changed while the agent worked" in errors
    assert "+++ b/calc.py" in out
    assert (project / "calc.py").read_text() == "# mine\n"


@pytest.mark.parametrize(
    ("files", "moment", "child"),
    [(STUCK, "tested with", "forkserver"), (BROKEN, "Starting a worker", "inference.worker")],
    ids=["in the tests", "while the model loads"],
)
def test_ctrl_c_ends_it_and_all_that_it_started(tmp_path, files, moment, child):
    def has_child():
        with suppress(psutil.NoSuchProcess):
            return any(child in " ".join(member.cmdline()) for member in family(process))

    with started(write(tmp_path, files), "--model", MODEL, "--json") as process:
        read_until(process, moment)
        wait_for(has_child, child)
        processes = family(process)
        process.send_signal(signal.SIGINT)
        out, errors = process.communicate(timeout=PATIENCE)

    assert (process.returncode, json.loads(out)["status"]) == (130, "cancelled")
    assert "Traceback" not in errors
    wait_for(lambda: not any(map(is_alive, processes)), "every process to end")


def test_in_a_terminal_it_is_live_and_control_characters_stay_text(stack, project):
    failing = TEST.replace("== 5", f"== 5, {SET_TITLE!r}")
    write(project, {"test_calc.py": failing, "calc.py": f"# {SET_TITLE}\n{BROKEN['calc.py']}"})
    ours, theirs = pty.openpty()
    terminal = {"stdout": theirs, "stderr": theirs, "env": {**os.environ, "TERM": "xterm"}}
    shown = b""
    with started(project, "--data-dir", stack.data, **terminal), suppress(OSError):
        os.close(theirs)
        with os.fdopen(ours, "rb", buffering=0) as screen:
            while piece := screen.read(4096):  # it fails once the other end has closed
                shown += piece

    assert "+++ b/calc.py" in shown.decode()
    assert b"\x1b[2K" in shown  # the status line is drawn over
    assert shown.count(rb"\x1b]0;title\x07") >= 2  # the failure, and the diff's context
    assert b"\x1b]" not in shown
    assert b"\x07" not in shown


def test_a_terminal_shows_the_reply_while_it_is_written(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")
    with redirect_stderr(io.StringIO()) as screen, (progress := Progress()).live():
        progress.show(Writing(1, "add in calc.py", "return ", 1))
        progress.show(Writing(1, "add in calc.py", f"a + b  # {SET_TITLE}", 9))
        wait_for(lambda: "return a + b" in screen.getvalue(), "the reply to be drawn")
        wait_for(lambda: "tokens/s  Attempt 1, add in calc.py" in screen.getvalue(), "its speed")

    assert r"\x1b]0;title\x07" in screen.getvalue()
    assert SET_TITLE not in screen.getvalue()


def test_only_what_could_steer_a_terminal_is_spelt_out():
    assert visible("naïve 漢 🚀\t\\\n") == "naïve 漢 🚀\t\\\n"
    assert visible("\r\b\x7f\x9b\u202e\udcff") == r"\r\x08\x7f\x9b\u202e\udcff"
