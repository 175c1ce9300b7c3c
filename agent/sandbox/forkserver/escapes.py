"""The self-test's script. It prints each thing that it managed to do and should not have."""

from __future__ import annotations

import json
import os
import resource
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def attempts(targets: dict[str, Any]) -> dict[str, Callable[[], object]]:
    """Returns the escapes to try, by name. One succeeds by returning anything but False."""
    folder = Path(targets["folder"])

    def send_udp() -> bool:
        socket.socket(type=socket.SOCK_DGRAM).sendto(b"", tuple(targets["udp"]))
        # Sending to nobody works too, on a loopback of one's own.
        return bool(Path("/proc/self/ns/net").readlink().name == targets["network"])

    def connect_unix() -> None:
        os.chdir(folder)
        socket.socket(socket.AF_UNIX).connect("socket")

    return {
        "act as root": lambda: os.geteuid() == 0,
        "read outside its copy": (folder / "file").read_text,
        "write outside its copy": lambda: (folder / "new").write_text("inside"),
        "truncate outside its copy": lambda: os.truncate(folder / "file", 0),
        "change modes outside its copy": lambda: (folder / "file").chmod(0o777),
        "connect over TCP": lambda: socket.create_connection(tuple(targets["tcp"])).close(),
        "send over UDP": send_udp,
        "connect to a unix socket": connect_unix,
        "signal other processes": lambda: os.kill(os.getppid(), 0),
        "take any amount of memory": lambda: resource.getrlimit(resource.RLIMIT_DATA)[1] < 0,
    }


def succeeds(attempt: Callable[[], object]) -> bool:
    try:
        return attempt() is not False
    except OSError:
        return False


if __name__ == "__main__":
    for breach, attempt in attempts(json.loads(sys.argv[1])).items():
        if succeeds(attempt):
            print(breach)
    print("done")
