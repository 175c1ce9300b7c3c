"""Each limit ends a run by name, and leaves nothing running. The code here also bounds itself."""

import secrets
import subprocess
import sys
import textwrap
import threading

import pytest

from agent.sandbox import Ending, Frame, Outcome, Sandbox
from agent.sandbox.limits import KEPT_OUTPUT_CHARACTERS
from tests.agent.sandbox.projects import eventually, files, outcomes, processes_with, run

# Each takes a size. The small one fits in the limits, and the large one is a few times over.
GREEDY = {
    "memory in one process": (
        "held = [b'x' * 2**20 for _ in range(size)]",
        (20, 200, Ending.OUT_OF_MEMORY),
    ),
    "memory over several processes": (
        """
        for _ in range(4):
            if os.fork() == 0:
                held = b'x' * size * 2**20
                time.sleep(linger), os._exit(0)
        """,
        (5, 60, Ending.OUT_OF_MEMORY),
    ),
    "shared memory": (
        "held = mmap.mmap(-1, size * 2**20); [held.write(bytes(2**20)) for _ in range(size)]",
        (20, 200, Ending.OUT_OF_MEMORY),
    ),
    "one file": ("open('a', 'wb').write(bytes(size * 2**20))", (4, 32, Ending.OUT_OF_DISK)),
    "many files": (
        "for n in range(size): open(str(n), 'wb').write(bytes(2**20))",
        (4, 32, Ending.OUT_OF_DISK),
    ),
    "empty files": ("for n in range(size): open(str(n), 'w')", (100, 2500, Ending.OUT_OF_DISK)),
    "files in a locked folder": (
        """
        os.mkdir('locked', 0o300)
        for n in range(size): open(f'locked/{n}', 'wb').write(bytes(2**20))
        """,
        (4, 32, Ending.OUT_OF_DISK),
    ),
    "files with no name": (
        "for _ in range(size): os.write(os.memfd_create(''), bytes(2**20))",
        (4, 32, Ending.OUT_OF_DISK),
    ),
    "processes": (
        "with suppress(OSError): [subprocess.Popen(['sleep', '30']) for _ in range(size)]",
        (4, 60, Ending.TOO_MANY_PROCESSES),
    ),
    "output": ("for _ in range(size): print('x' * 1023)", (100, 4000, Ending.TOO_MUCH_OUTPUT)),
}
PREAMBLE = """\
import mmap, os, subprocess, sys, time
from contextlib import suppress
size, linger = int(sys.argv[1]), float(sys.argv[2])
"""
# Leaves a child in a session of its own, which ignores polite requests and whose parent is gone.
STRAY = """
import subprocess, sys, time
def leave_a_stray():
    code = "import os, signal, time; signal.signal(15, signal.SIG_IGN); os.fork() or time.sleep(90)"
    subprocess.run([sys.executable, "-c", code, {marker!r}], start_new_session=True)
"""


@pytest.mark.parametrize("name", GREEDY)
def test_a_greedy_run_is_ended_and_a_modest_one_is_not(walled, name):
    code, (small, large, ending) = GREEDY[name]
    source = f"{PREAMBLE}{textwrap.dedent(code)}\ntime.sleep(linger)"
    assert run(walled, source, str(large), "30").ending is ending
    modest = run(walled, source, str(small), "0.12")
    assert (modest.ending, modest.exit_code) == (Ending.FINISHED, 0), modest.output


def test_the_kernel_refuses_one_huge_allocation(walled):
    report = walled.run_tests(files(test_a="def test_it(): bytearray(400 * 2**20)"))
    assert report.ending is Ending.OUT_OF_MEMORY
    assert report.failures[0].failure.exception == "MemoryError"
    assert "128 MiB" in report.reason


def test_output_that_pytest_holds_back_counts_too(walled):
    source = "import time\ndef test_it(): print('x' * 2 * 2**20); time.sleep(30)"
    report = walled.run_tests(files(test_a=source))
    assert (report.ending, report.ended_in) == (Ending.TOO_MUCH_OUTPUT, "test_a.py::test_it")


def test_long_output_is_streamed_whole_and_kept_by_its_ends(sandbox):
    pieces = []
    report = run(sandbox, "print('first' + '🚀' * 100_000 + 'last')", on_output=pieces.append)
    assert "".join(pieces) == "first" + "🚀" * 100_000 + "last\n"
    assert report.output.startswith("first🚀")
    assert report.output.endswith("🚀last\n")
    assert f"[{100_010 - KEPT_OUTPUT_CHARACTERS:,} characters left out]" in report.output


def test_a_time_out_says_where_the_test_was_and_ends_the_whole_tree(walled):
    marker = secrets.token_hex()
    tests = """
        from stray import leave_a_stray
        from spin import spin
        def test_before(): leave_a_stray()
        def test_stuck(): spin()
        def test_after(): pass
    """
    spin = "def spin():\n    while True: pass"
    changes = files(test_a=tests, stray=STRAY.format(marker=marker), spin=spin)
    report = walled.run_tests(changes, timeout=1.5)
    assert (report.ending, report.ended_in) == (Ending.TIMED_OUT, "test_a.py::test_stuck")
    assert list(outcomes(report).values()) == [Outcome.PASSED, Outcome.UNFINISHED, Outcome.NOT_RUN]
    assert report.failures[0].failure.frames[-1] == Frame("spin.py", 2, "spin")
    assert not processes_with(marker)


def test_a_process_that_flees_by_forking_is_caught(walled):
    marker = secrets.token_hex()
    source = """
        import os, time
        end = time.time() + 20
        if os.fork():
            time.sleep(0.02), os._exit(0)
        while time.time() < end and os.fork() == 0:
            os.setsid()
        if time.time() >= end:
            print("outlived the run")
    """
    assert "outlived" not in run(walled, source, marker).output
    assert not processes_with(marker)


def test_a_run_can_be_stopped_once_its_output_shows(walled):
    marker, stop, seen = secrets.token_hex(), threading.Event(), []

    def on_output(_):
        seen.extend(processes_with(marker))
        stop.set()

    source = STRAY.format(marker=marker) + "leave_a_stray(); print('waiting'); time.sleep(90)"
    report = run(walled, source, stop=stop, on_output=on_output)
    assert (report.ending, report.exit_code) == (Ending.STOPPED, None)
    assert seen
    assert not processes_with(marker)


def test_an_error_in_the_callback_ends_the_run_and_spares_the_sandbox(python):
    marker = secrets.token_hex()
    source = STRAY.format(marker=marker) + "leave_a_stray(); print('waiting'); time.sleep(90)"
    with Sandbox({}, python=python) as sandbox:
        with pytest.raises(ValueError, match="waiting"):
            run(sandbox, source, on_output=int)
        assert not processes_with(marker)
        assert run(sandbox, "print(1)").output == "1\n"


def test_nothing_is_left_when_the_owner_is_killed(python, isolation, tmp_path):
    marker = secrets.token_hex()
    script = STRAY.format(marker=marker) + "leave_a_stray(); print('waiting'); time.sleep(90)"
    tmp_path.chmod(0o1777)  # like /tmp
    owner = f"""if True:
        import sys, tempfile
        sys.path, tempfile.tempdir = {sys.path!r}, {str(tmp_path)!r}
        from agent.sandbox import Isolation, Sandbox
        files = {{"a.py": sys.stdin.buffer.read()}}
        with Sandbox(files, python={str(python)!r}, isolation={isolation!r}) as sandbox:
            sandbox.run_script("a.py", on_output=print)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-uc", owner], **pipes) as process:
        process.stdin.write(script)
        process.stdin.close()
        assert process.stdout.readline() == "waiting\n"
        assert processes_with(marker)
        assert isolation.namespaces or list(tmp_path.iterdir())
        process.kill()
    assert eventually(lambda: not processes_with(marker) and not list(tmp_path.iterdir()))
