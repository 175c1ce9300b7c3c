"""Runs a shell script where it can write only a scratch folder, and reach only one server."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.playground.stack import wait_for

SYSTEM = ["/usr", "/bin", "/lib", "/lib64", "/etc/passwd", "/etc/alternatives", "/etc/ssl"]
# The sandbox has a network of its own, in which the usual address leads to the server.
RELAY = """socat TCP-LISTEN:8000,bind=127.0.0.1,fork,reuseaddr UNIX-CONNECT:/scratch/server &
until (: </dev/tcp/127.0.0.1/8000) 2>/dev/null; do sleep 0.1; done
"""


def run_walled(script, scratch, address, programs, seconds):
    """Runs `script` in `scratch/project`. `programs` are folders to read and to have on PATH."""
    for name in ("home", "tmp", "project"):
        (scratch / name).mkdir(exist_ok=True)
    command = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--clearenv"]
    command += ["--proc", "/proc", "--dev", "/dev", "--chdir", "/scratch/project"]
    command += ["--bind", scratch, "/scratch", "--bind", scratch / "tmp", "/tmp"]
    for folder in (*SYSTEM, sys.base_prefix, *(Path(folder).parent for folder in programs)):
        command += ["--ro-bind-try", folder, folder]
    path = ":".join(map(str, [*programs, "/usr/bin", "/bin"]))
    for name, value in {"HOME": "/scratch/home", "PATH": path, "LANG": "C.UTF-8"}.items():
        command += ["--setenv", name, value]
    with _relay(scratch / "server", address):
        return subprocess.run(
            [*command, "--remount-ro", "/", "timeout", str(seconds), "bash", "-c", RELAY + script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )


@contextmanager
def _relay(path, address):
    with subprocess.Popen(["socat", f"UNIX-LISTEN:{path},fork", f"TCP:{address}"]) as process:
        try:
            wait_for(path.exists, "socat")
            yield
        finally:
            process.terminate()
