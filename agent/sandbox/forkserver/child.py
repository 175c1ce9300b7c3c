"""Turns a fork of the fork server into a confined run of the tests, a script or a command."""

from __future__ import annotations

import os
import signal
import socket
import sys
import tempfile
import traceback
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from . import confinement, imports, syscalls, wire
from .bytecode import Bytecode
from .setup import Setup

STACK_DUMP_SIGNAL = signal.SIGRTMAX - 1  # one that no test is likely to use
RESULTS = 3  # the only descriptor that a run keeps besides the usual three


class Pipes(NamedTuple):
    supervisor: socket.socket
    output: int
    results: int


def become_run(
    setup: Setup, shared_user: bool, bytecode: Bytecode, job: dict[str, Any], pipes: Pipes
) -> NoReturn:
    status = 1
    try:
        _confine(setup, shared_user, pipes.supervisor)
        os.dup2(pipes.output, 1)
        os.dup2(pipes.output, 2)
        os.dup2(pipes.results, RESULTS, inheritable=False)
        os.closerange(RESULTS + 1, os.sysconf("SC_OPEN_MAX"))
        os.chdir(setup.project)
        os.environ.update(setup.variables)
        imports.enter_project(setup)
        if job["kind"] == "command":
            _run_command(job["command"])
        if job["kind"] == "script":
            _run_script(job)
        from .plugin import run_pytest

        bytecode.use()
        status = run_pytest(setup, job, RESULTS, STACK_DUMP_SIGNAL)
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(BaseException):
            sys.stdout.flush()
        os._exit(status & 0xFF)  # never back into the supervisor's code


def _confine(setup: Setup, shared_user: bool, supervisor: socket.socket) -> None:
    try:
        os.setsid()
        syscalls.call("prctl", syscalls.PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        listener = confinement.confine_run(setup, shared_user)
    except OSError as error:
        wire.send(supervisor, {"error": str(error)})
        raise
    wire.send(supervisor, {}, [] if listener is None else [listener])


def _run_command(command: str) -> NoReturn:
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, and a shell would inherit that
        signal.signal(ignored, signal.SIG_DFL)
    shell = "/bin/bash" if os.access("/bin/bash", os.X_OK) else "/bin/sh"
    os.execv(shell, [shell, "-c", "--", command])


def _run_script(job: dict[str, Any]) -> NoReturn:
    with tempfile.TemporaryFile() as stdin:
        stdin.write(job["stdin"].encode("latin-1"))
        stdin.seek(0)
        os.dup2(stdin.fileno(), 0)
    os.execv(sys.executable, [sys.executable, "--", job["path"], *job["arguments"]])
