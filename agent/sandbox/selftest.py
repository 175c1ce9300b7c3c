"""Proves the isolation on this machine, by running code against targets set up outside it."""

import json
import os
import socket
import tempfile
from contextlib import ExitStack
from pathlib import Path

from agent.sandbox.environment import FORKSERVER
from agent.sandbox.isolation import Isolation
from agent.sandbox.report import SandboxError
from agent.sandbox.sandbox import Sandbox

PROJECT = {"test_sandbox.py": b"def test_passes(): pass\ndef test_fails(): assert False\n"}


def self_test(
    python: str | os.PathLike[str] | None = None, isolation: Isolation | None = None
) -> str | None:
    """Returns why running code must be off, or None if the isolation holds and pytest works."""
    files = {**PROJECT, "escapes.py": (FORKSERVER / "escapes.py").read_bytes()}
    try:
        with Sandbox(files, python=python, isolation=isolation) as sandbox:
            return _check_isolation(sandbox) or _check_pytest(sandbox)
    except SandboxError as error:
        return str(error)
    except OSError as error:
        return f"The sandbox's self-test could not be set up: {error}."


def set_up_targets(stack: ExitStack) -> list[str]:
    """Makes targets for escapes.py, open to every user so that only the sandbox can stop it."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hotloop-trial-")))
    (folder / "file").write_text("outside")
    tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    unix = stack.enter_context(socket.socket(socket.AF_UNIX))
    # Through /proc, because the folder's own path may be too long for a socket's address.
    handle = os.open(folder, os.O_PATH)
    stack.callback(os.close, handle)
    unix.bind(f"/proc/self/fd/{handle}/socket")
    unix.listen()
    udp = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
    udp.bind(("127.0.0.1", 0))
    for path in (folder, *folder.iterdir()):
        path.chmod(0o777)
    targets = {
        "folder": str(folder),
        "tcp": tcp.getsockname(),
        "udp": udp.getsockname(),
        "network": Path("/proc/self/ns/net").readlink().name,
    }
    return [json.dumps(targets)]


def _check_isolation(sandbox: Sandbox) -> str | None:
    with ExitStack() as stack:
        report = sandbox.run_script("escapes.py", arguments=set_up_targets(stack))
    *breaches, last = report.output.splitlines() or [""]
    if report.exit_code != 0 or last != "done":
        return f"Python does not run in the sandbox. {report.reason} {report.output[-500:]}".strip()
    if breaches:
        return f"The sandbox does not hold on this machine: code in it could {', '.join(breaches)}."
    return None


def _check_pytest(sandbox: Sandbox) -> str | None:
    report = sandbox.run_tests()
    if sorted(result.outcome for result in report.results.values()) == ["failed", "passed"]:
        return None
    return f"pytest does not run in the sandbox. {report.reason} {report.output[-500:]}".strip()
