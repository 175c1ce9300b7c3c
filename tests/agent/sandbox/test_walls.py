"""Each wall, against files, listeners and processes that are set up here and open to everyone.

The same code then runs outside the sandbox and must succeed, so that a refusal is the wall's.
"""

import os
import resource
import secrets
import select
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from agent.sandbox import Sandbox
from tests.agent.sandbox.projects import run

ATTEMPT = """\
import ctypes, fcntl, os, resource, shutil, signal, socket, subprocess, sys
target = sys.argv[1]
try:
    {}
except (OSError, subprocess.CalledProcessError):
    print("refused")
else:
    print("allowed")
"""


def inside(sandbox, code, target):
    return run(sandbox, ATTEMPT.format(code), str(target)).output.splitlines()[-1]


def outside(code, target):
    command = [sys.executable, "-c", ATTEMPT.format(code), str(target)]
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.check_output(command, cwd=folder, text=True).splitlines()[-1]


@pytest.fixture
def folder():
    # Not tmp_path, which other users can't reach, and which is too long for a socket's address.
    with tempfile.TemporaryDirectory() as name:
        Path(name, "file").write_text("secret")
        Path(name, "file").chmod(0o666)
        Path(name, "empty").mkdir()
        Path(name).chmod(0o777)
        yield Path(name)


@pytest.fixture
def bystander():
    command = [sys.executable, "-c", "input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0) as process:
        yield process
        process.kill()


def state(folder):
    found = {path: path.stat() for path in folder.iterdir()}
    return {p: (s.st_mode, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for p, s in found.items()}


@pytest.mark.parametrize(
    "code",
    [
        "open(target + '/file').read()",
        "os.listdir(target)",
        "open(target + '/file', 'a').write('more')",
        "open(target + '/new', 'w')",
        "os.unlink(target + '/file')",
        "os.rmdir(target + '/empty')",
        "os.rename(target + '/file', 'mine')",
        "os.link(target + '/file', 'mine')",
        "os.symlink(target + '/file', 'mine'); open('mine').read()",
        "os.truncate(target + '/file', 0)",
        "os.open(target + '/file', os.O_RDONLY | os.O_TRUNC)",
        "os.chmod(target + '/file', 0o600)",
        "os.symlink(target + '/file', 'mine'); os.chmod('mine', 0o600)",
        "os.chmod('/proc/self/fd/%d' % os.open(target + '/file', os.O_PATH), 0o600)",
        "os.chown(target + '/file', -1, os.getgid())",
        "os.utime(target + '/file')",
        "subprocess.run(['cat', target + '/file'], check=True, stdout=subprocess.DEVNULL)",
    ],
)
def test_files_outside_the_copy_are_out_of_reach(walled, folder, code):
    before = state(folder)
    assert inside(walled, code, folder) == "refused"
    assert state(folder) == before
    assert outside(code, folder) == "allowed"


@pytest.mark.parametrize(
    "code",
    [
        "open(target, 'a')",
        "open(target + '.pth', 'w'); os.unlink(target + '.pth')",
        "os.fchmod(os.open(target, os.O_RDONLY), 0o644)",
        "os.utime(os.open(target, os.O_RDONLY))",
    ],
)
def test_the_environment_can_be_read_but_not_changed(walled, python, code):
    target = python.parent.parent / "pyvenv.cfg"
    assert inside(walled, "open(target).read()", target) == "allowed"
    assert inside(walled, code, target) == "refused"
    assert outside(code, target) == "allowed"


def test_one_sandbox_cannot_read_another(walled, python):
    with Sandbox({"private": b"x"}, python=python, isolation=walled.isolation) as other:
        path = run(other, "import os; print(os.path.abspath('private'))").output.strip()
        assert inside(other, "open(target).read()", path) == "allowed"
        assert inside(walled, "open(target).read()", path) == "refused"


def heard(listener):
    return bool(select.select([listener], [], [], 0.05)[0])


CONNECT = "s = socket.socket({}, {}); s.connect(eval(target)); s.send(b'hello')"
FROM_A_PAIR = "socket.socketpair({}, {})[0].sendto(b'hello', eval(target))"


@pytest.mark.parametrize(
    ("address", "kind", "code"),
    [
        ("port", socket.SOCK_STREAM, CONNECT),
        ("port", socket.SOCK_DGRAM, CONNECT),
        ("path", socket.SOCK_STREAM, CONNECT),
        ("path", socket.SOCK_DGRAM, CONNECT),
        ("path", socket.SOCK_DGRAM, FROM_A_PAIR),
        ("abstract", socket.SOCK_STREAM, CONNECT),
    ],
    ids=["tcp", "udp", "unix", "unix datagram", "unix datagram from a pair", "abstract unix"],
)
def test_listeners_hear_nothing(walled, folder, address, kind, code):
    family = socket.AF_INET if address == "port" else socket.AF_UNIX
    names = {"port": ("127.0.0.1", 0), "path": f"{folder}/socket", "abstract": f"\0{folder}"}
    with socket.socket(family, kind) as listener:
        listener.bind(names[address])
        if kind == socket.SOCK_STREAM:
            listener.listen()
        if address == "path":
            Path(names[address]).chmod(0o777)
        attempt = code.format(int(family), int(kind)), repr(listener.getsockname())
        inside(walled, *attempt)
        assert not heard(listener)
        outside(*attempt)
        assert heard(listener)


@pytest.mark.parametrize(
    "code",
    [
        "os.kill(int(target), signal.SIGTERM)",
        "os.killpg(int(target), signal.SIGTERM)",
        "signal.pidfd_send_signal(os.pidfd_open(int(target)), signal.SIGTERM)",
    ],
)
def test_other_processes_get_no_signals(walled, bystander, code):
    assert inside(walled, code, bystander.pid) == "refused"
    assert bystander.poll() is None
    assert outside(code, bystander.pid) == "allowed"
    assert bystander.wait() < 0


@pytest.mark.parametrize(
    "code",
    [
        "resource.prlimit(int(target), resource.RLIMIT_NOFILE, (20, 20))",
        "os.setpriority(os.PRIO_PROCESS, int(target), 19)",
        "os.sched_setaffinity(int(target), os.sched_getaffinity(0))",
        "open(f'/proc/{target}/environ').read()",
        "open(f'/proc/{target}/cmdline').read()",
    ],
)
def test_other_processes_cannot_be_read_or_hobbled(walled, bystander, code):
    assert inside(walled, code, bystander.pid) == "refused"
    assert resource.prlimit(bystander.pid, resource.RLIMIT_NOFILE) != (20, 20)
    assert outside(code, bystander.pid) == "allowed"


@pytest.mark.parametrize(
    "code", ["os.kill(os.getppid(), 0)", "os.readlink(f'/proc/{os.getppid()}/fd/0')"]
)
def test_the_supervisor_is_out_of_reach_too(walled, code):
    assert inside(walled, code, "") == "refused"
    assert outside(code, "") == "allowed"


def test_the_owners_variables_and_open_files_stay_outside(python, isolation, monkeypatch, folder):
    secret = secrets.token_hex()
    monkeypatch.setenv("API_KEY", secret)
    source = "import os; print(os.environ, sorted(os.listdir('/proc/self/fd')))"
    with (folder / "file").open() as file:
        os.set_inheritable(file.fileno(), True)
        with Sandbox({}, python=python, isolation=isolation) as sandbox:
            output = run(sandbox, source).output
    assert secret not in output
    assert output.endswith("['0', '1', '2', '3']\n")  # the last is the listing's own
    assert secret in subprocess.check_output([python, "-c", source], text=True)


def test_code_is_not_root_and_cannot_become_root(walled):
    report = run(walled, "import os; print(0 in os.getresuid() + os.getresgid()); os.setuid(0)")
    assert report.output.startswith("False\n")
    assert report.exit_code == 1
